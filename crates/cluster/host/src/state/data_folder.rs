//! A lasting node's data folder: its lock, and an order of writes that is safe against a kill at
//! any point.
//!
//! `node.json` is written last. A folder without it holds nothing of value, and is filled again.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

use anyhow::{Context, Result, bail, ensure};

use super::host_state::HostState;
use crate::config::{FolderLayout, HostSettings, node_file};
use crate::pki::{PkiFiles, key_ring};
use crate::util::{exists, now, read_text};

/// The lock file, which also marks the folder as ours.
const LOCK: &str = "plimsoll.lock";
/// Where a restore puts etcd's data. It is renamed to `etcd` once `node.json` has been written.
pub const RESTORED: &str = "etcd.restored";

/// A locked data folder. The kernel releases the lock however the process ends.
pub struct DataFolder {
    pub layout: FolderLayout,
    _lock: File,
}

impl DataFolder {
    /// Whether Plimsoll made this folder.
    pub fn is_ours(layout: &FolderLayout) -> bool {
        [LOCK, node_file::NAME]
            .iter()
            .any(|name| exists(&layout.file(name)))
    }

    /// Locks the folder, and creates it if it is missing. It refuses a folder that holds someone
    /// else's files.
    pub fn lock(layout: &FolderLayout) -> Result<Self> {
        let root = layout.root();
        DirBuilder::new()
            .recursive(true)
            .create(root)
            .with_context(|| format!("cannot create {}", root.display()))?;
        if !Self::is_ours(layout) {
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
        let folder = Self {
            layout: layout.clone(),
            _lock: lock,
        };
        if exists(&layout.file(node_file::NAME)) {
            folder.finish_restore()?;
        }
        Ok(folder)
    }

    /// Locks a folder that must hold no node, and readies it for [`Self::commit`].
    pub fn lock_empty(layout: &FolderLayout) -> Result<Self> {
        let folder = Self::lock(layout)?;
        ensure!(
            node_file::load(layout)?.is_none(),
            "{} holds a node already",
            layout.root().display()
        );
        folder.begin()?;
        Ok(folder)
    }

    /// Readies a folder that holds no node, by removing what an interrupted attempt left.
    pub fn begin(&self) -> Result<()> {
        let layout = &self.layout;
        ensure!(
            !exists(&layout.file("etcd")),
            "{} has etcd's data but no {}: put that back, or restore a snapshot into an empty \
             folder",
            layout.root().display(),
            node_file::NAME
        );
        for path in [layout.file("pki"), layout.file(RESTORED)] {
            if exists(&path) {
                fs::remove_dir_all(&path).with_context(|| format!("cannot remove {path}"))?;
            }
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(layout.config_file(""))?;
        Ok(())
    }

    /// Fills the folder. From then on it holds a node.
    pub fn commit(&self, settings: &HostSettings, pki: &PkiFiles, state: &HostState) -> Result<()> {
        pki.write(&self.layout)?;
        state.save(&self.layout)?;
        self.save(settings)?;
        self.finish_restore()
    }

    fn finish_restore(&self) -> Result<()> {
        let restored = self.layout.file(RESTORED);
        if exists(&restored) {
            fs::rename(restored, self.layout.file("etcd"))?;
        }
        Ok(())
    }

    /// Writes `node.json`.
    pub fn save(&self, settings: &HostSettings) -> Result<()> {
        let has_ring = exists(&self.layout.pki(key_ring::FILE));
        node_file::save(&self.layout, settings, has_ring)
    }

    /// Frees the folder of a node that has left its cluster, so that it can join again.
    ///
    /// etcd's data is kept as `etcd.left`, with the key ring that decrypts it. An earlier
    /// `etcd.left` gets the time as a suffix.
    pub fn set_aside(&self) -> Result<()> {
        let layout = &self.layout;
        let data = layout.file("etcd");
        if exists(&data) {
            let aside = layout.file("etcd.left");
            if exists(&aside) {
                fs::rename(&aside, format!("{aside}.{}", now()))?;
            }
            let ring = layout.pki(key_ring::FILE);
            if exists(&ring) {
                layout.write(&format!("{data}/{}", key_ring::FILE), &read_text(&ring)?)?;
            }
            fs::rename(data, aside)?;
        }
        Ok(fs::remove_file(layout.file(node_file::NAME))?)
    }

    /// Deletes the folder. `empty_except` must remove everything in it but the names that it is
    /// given.
    ///
    /// The lock file goes last, so that an interrupted removal can be repeated.
    pub fn remove(self, empty_except: impl Fn(&[&str]) -> Result<()>) -> Result<()> {
        let _ = fs::remove_file(self.layout.file(node_file::NAME));
        empty_except(&[LOCK, "lost+found"])?;
        fs::remove_file(self.layout.file(LOCK))?;
        // This fails if the folder is a disk's mount point, which is fine.
        let _ = fs::remove_dir(self.layout.root());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_locked_versioned_and_never_someone_elses() {
        let parent = tempfile::tempdir().unwrap();
        let own = FolderLayout::lasting(&parent.path().join("a b")).unwrap();
        let folder = DataFolder::lock(&own).unwrap();
        let error = |result: Result<DataFolder>| format!("{:#}", result.err().unwrap());
        assert!(error(DataFolder::lock(&own)).contains("another plimsoll is using"));
        assert!(
            error(DataFolder::lock(
                &FolderLayout::lasting(parent.path()).unwrap()
            ))
            .contains("neither empty nor Plimsoll's")
        );
        assert!(node_file::load(&own).unwrap().is_none());
        for (text, words) in [
            (r#"{"format": 3}"#, "has format 3"),
            (r#"{"format": 1}"#, "missing field"),
            ("{", "damaged"),
        ] {
            fs::write(own.file(node_file::NAME), text).unwrap();
            assert!(
                format!("{:#}", node_file::load(&own).unwrap_err()).contains(words),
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
}
