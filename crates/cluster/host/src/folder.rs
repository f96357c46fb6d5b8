//! A lasting node's data folder: its format, its lock, and the order of writes that no kill can
//! tear.
//!
//! `node.json` is written last. A folder without it holds nothing of worth, and is filled anew.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::Settings;
use crate::credentials::authorities::Secrets;
use crate::keys::ring;
use crate::layout::{Layout, exists, read};
use crate::objects::shared::Known;

pub const DEFAULT: &str = "/var/lib/plimsoll-node";
const FIRST_FORMAT: u64 = 1;
/// `pki/` has a key ring. A version that knows only the first format would start without it, and
/// read no Secret.
const FORMAT_WITH_RING: u64 = 2;
const SETTINGS: &str = "node.json";
/// It also marks the folder as ours.
const LOCK: &str = "plimsoll.lock";
/// etcd's data from a snapshot, until `node.json` makes it count.
pub const RESTORED: &str = "etcd.restored";

/// A stored document, with the version of its format.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    contents: T,
}

impl<T: DeserializeOwned> Versioned<T> {
    /// The format is the oldest that will do, so that an upgrade can be undone until keys have
    /// changed.
    pub fn new(contents: T, has_ring: bool) -> Self {
        Self {
            format: if has_ring {
                FORMAT_WITH_RING
            } else {
                FIRST_FORMAT
            },
            contents,
        }
    }

    pub fn parse(text: &[u8]) -> Result<T> {
        let whole: Value = serde_json::from_slice(text).context("it is damaged")?;
        match whole["format"].as_u64() {
            Some(FIRST_FORMAT..=FORMAT_WITH_RING) => {
                serde_json::from_value(whole).context("it is damaged")
            }
            Some(other) => bail!(
                "it has format {other}, and this version of Plimsoll reads up to \
                 {FORMAT_WITH_RING}: use a newer one"
            ),
            None => bail!("it is damaged: it has no format"),
        }
    }
}

pub fn layout(path: &Path) -> Result<Layout> {
    let path = std::path::absolute(path)?.into_os_string().into_string();
    Ok(Layout::lasting(
        path.map_err(|_| anyhow!("--data-dir isn't UTF-8"))?
            .trim_end_matches('/')
            .into(),
    ))
}

/// `None` if the folder holds no node.
pub fn settings(layout: &Layout) -> Result<Option<Settings>> {
    let path = layout.file(SETTINGS);
    match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        text => text
            .map_err(Into::into)
            .and_then(|text| Versioned::parse(&text))
            .map(Some),
    }
    .with_context(|| format!("cannot use {path}"))
}

/// For the holder of the lock, before it writes a key ring.
pub fn mark_as_having_a_ring(layout: &Layout) -> Result<()> {
    let settings = settings(layout)?.context("the data folder holds no node")?;
    layout.write_json(SETTINGS, &Versioned::new(settings, true))
}

/// The right to change a data folder. The kernel takes it back however its holder ends.
pub struct Folder {
    pub layout: Layout,
    _lock: File,
}

impl Folder {
    /// Creates the folder if there is none.
    pub fn lock(layout: &Layout) -> Result<Self> {
        let root = layout.root();
        DirBuilder::new()
            .recursive(true)
            .create(root)
            .with_context(|| format!("cannot create {}", root.display()))?;
        if !exists(&layout.file(LOCK)) && !exists(&layout.file(SETTINGS)) {
            let foreign = fs::read_dir(root)?
                .flatten()
                .find(|entry| entry.file_name() != "lost+found");
            if let Some(entry) = foreign {
                bail!(
                    "{} is neither empty nor Plimsoll's: it holds {:?}",
                    root.display(),
                    entry.file_name()
                );
            }
            fs::set_permissions(root, Permissions::from_mode(0o700))?;
        }
        let lock = File::options()
            .create(true)
            .append(true)
            .open(layout.file(LOCK));
        let lock = lock.with_context(|| format!("cannot write in {}", root.display()))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another plimsoll is using {}",
            root.display()
        );
        if exists(&layout.file(SETTINGS)) && exists(&layout.file(RESTORED)) {
            fs::rename(layout.file(RESTORED), layout.file("etcd"))?;
        }
        Ok(Self {
            layout: layout.clone(),
            _lock: lock,
        })
    }

    /// For a folder that holds no node. It removes what an attempt that was cut short has left.
    pub fn begin(&self) -> Result<()> {
        let layout = &self.layout;
        ensure!(
            !exists(&layout.file("etcd")),
            "{} has etcd's data but no {SETTINGS}: put that back, or restore a snapshot into an \
             empty folder",
            layout.root().display()
        );
        for name in ["pki", RESTORED]
            .map(|name| layout.file(name))
            .into_iter()
            .filter(|path| exists(path))
        {
            fs::remove_dir_all(&name).with_context(|| format!("cannot remove {name}"))?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(layout.config(""))?;
        Ok(())
    }

    /// Makes it a node's.
    pub fn commit(&self, settings: &Settings, secrets: &Secrets, known: &Known) -> Result<()> {
        secrets.write(&self.layout)?;
        known.save(&self.layout)?;
        self.save(settings)?;
        if exists(&self.layout.file(RESTORED)) {
            fs::rename(self.layout.file(RESTORED), self.layout.file("etcd"))?;
        }
        Ok(())
    }

    pub fn save(&self, settings: &Settings) -> Result<()> {
        self.layout.write_json(
            SETTINGS,
            &Versioned::new(settings.clone(), exists(&self.layout.pki(ring::FILE))),
        )
    }

    /// For a node that has left its cluster and joins anew. Its old data stays as `etcd.left`, with
    /// the key ring that decrypts it, and that of an earlier time gets a number.
    pub fn set_aside(&self) -> Result<()> {
        let [data, aside] = ["etcd", "etcd.left"].map(|name| self.layout.file(name));
        if exists(&data) {
            if exists(&aside) {
                fs::rename(&aside, format!("{aside}.{}", crate::util::now()))?;
            }
            if exists(&self.layout.pki(ring::FILE)) {
                self.layout.write(
                    &format!("{data}/{}", ring::FILE),
                    &read(&self.layout.pki(ring::FILE))?,
                )?;
            }
            fs::rename(data, aside)?;
        }
        Ok(fs::remove_file(self.layout.file(SETTINGS))?)
    }

    /// The lock goes last, so that a removal that is cut short can be taken up again.
    pub fn remove(self, empty_but: impl Fn(&[&str]) -> Result<()>) -> Result<()> {
        let _ = fs::remove_file(self.layout.file(SETTINGS));
        empty_but(&[LOCK, "lost+found"])?;
        fs::remove_file(self.layout.file(LOCK))?;
        // It may be a disk's mount point.
        let _ = fs::remove_dir(self.layout.root());
        Ok(())
    }

    pub fn is_ours(layout: &Layout) -> bool {
        [LOCK, SETTINGS]
            .iter()
            .any(|name| exists(&layout.file(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_locked_versioned_and_never_someone_elses() {
        let parent = tempfile::tempdir().unwrap();
        let own = layout(&parent.path().join("a b")).unwrap();
        let folder = Folder::lock(&own).unwrap();
        let error = |result: Result<Folder>| format!("{:#}", result.err().unwrap());
        assert!(error(Folder::lock(&own)).contains("another plimsoll is using"));
        assert!(
            error(Folder::lock(&layout(parent.path()).unwrap()))
                .contains("neither empty nor Plimsoll's")
        );
        assert!(settings(&own).unwrap().is_none());
        for (text, words) in [
            (r#"{"format": 3}"#, "has format 3"),
            (r#"{"format": 1}"#, "missing field"),
            ("{", "damaged"),
        ] {
            fs::write(own.file(SETTINGS), text).unwrap();
            assert!(
                format!("{:#}", settings(&own).unwrap_err()).contains(words),
                "{text}"
            );
        }
        fs::create_dir(own.file("etcd")).unwrap();
        assert!(
            folder
                .begin()
                .unwrap_err()
                .to_string()
                .contains("has etcd's data")
        );
    }

    #[test]
    fn format_1_stays_readable() {
        let text = r#"{"format": 1, "name": "a", "role": "control-plane", "ipv6": null, "certLifetimeSeconds": 60,
            "ipv4": {"node": "192.0.2.1", "pods": "10.244.0.0/16", "services": "10.96.0.0/16"},
            "tlsNames": ["api.test"], "uid": "", "left": false}"#;
        let settings: Settings = Versioned::parse(text.as_bytes()).unwrap();
        assert_eq!(
            serde_json::json!(Versioned::new(settings, false)),
            serde_json::from_str::<Value>(text).unwrap()
        );
    }
}
