//! The certificate store on disk, laid out as kubelet's: `NAME-current.pem` is a link to
//! `NAME-TIME.pem`.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use plimsoll_base::atomic_file::{self, Durability, PRIVATE};

use crate::error::CertificateError;
use crate::pair::CertificatePair;

/// The versions of one certificate, such as `kubelet-client`.
#[derive(Clone)]
pub(crate) struct CertificateStore {
    directory: PathBuf,
    name: &'static str,
}

impl CertificateStore {
    pub fn new(directory: &Path, name: &'static str) -> Self {
        Self {
            directory: std::path::absolute(directory).unwrap_or_else(|_| directory.into()),
            name,
        }
    }

    pub fn current(&self) -> PathBuf {
        self.directory.join(format!("{}-current.pem", self.name))
    }

    /// Loads the current certificate. If its file is damaged, the newest intact version becomes
    /// current. If the link was deleted, it returns `None`, so that a new certificate is requested.
    pub fn load(&self) -> Option<CertificatePair> {
        let read = |file: &Path| -> Result<CertificatePair, CertificateError> {
            Ok(CertificatePair::parse(&fs::read(file)?)?)
        };
        fs::symlink_metadata(self.current()).ok()?;
        let cause = match read(&self.current()) {
            Ok(pair) => return Some(pair),
            Err(cause) => cause,
        };
        tracing::warn!("can't use {}: {cause}", self.current().display());
        self.versions()
            .iter()
            .rev()
            .find_map(|file| read(file).ok().filter(|_| self.link(file).is_ok()))
    }

    /// Makes `pem` current, and keeps one earlier version.
    pub fn save(&self, pem: &[u8], now: Timestamp) -> Result<(), CertificateError> {
        let file = self.directory.join(format!(
            "{}-{}.pem",
            self.name,
            now.strftime("%Y-%m-%d-%H-%M-%S")
        ));
        write_durably(&file, pem, PRIVATE)?;
        self.link(&file)?;
        for old in self
            .versions()
            .iter()
            .rev()
            .filter(|old| **old != file)
            .skip(1)
        {
            // A file that stays does no harm, and the next renewal tries again.
            let _ = fs::remove_file(old);
        }
        Ok(())
    }

    fn link(&self, file: &Path) -> std::io::Result<()> {
        let temporary = self.directory.join(format!("{}-updated.pem", self.name));
        atomic_file::symlink(file, &temporary, &self.current(), Durability::PowerCut)
    }

    /// Lists the versions' files, oldest first.
    fn versions(&self) -> Vec<PathBuf> {
        let is_version = |file: &PathBuf| {
            let time = file
                .file_name()
                .and_then(|name| name.to_str()?.strip_prefix(self.name)?.strip_suffix(".pem"));
            time.is_some_and(|time| {
                time.len() == 20
                    && time
                        .bytes()
                        .all(|byte| byte.is_ascii_digit() || byte == b'-')
            })
        };
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let mut files: Vec<_> = entries
            .map(|entry| entry.path())
            .filter(is_version)
            .collect();
        files.sort();
        files
    }
}

/// Writes a file and creates its folder. After a power cut, the file is either as it was or
/// complete.
pub(crate) fn write_durably(
    file: &Path,
    contents: &[u8],
    mode: u32,
) -> Result<(), CertificateError> {
    let write = || {
        let file = std::path::absolute(file)?;
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        atomic_file::write(&file, contents, mode, Durability::PowerCut)
    };
    write().map_err(|cause| CertificateError::UnwritableFile {
        file: file.to_owned(),
        cause,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::pair::example;

    #[test]
    fn a_torn_version_gives_way_to_the_one_before() {
        let directory = tempfile::tempdir().unwrap();
        let store = CertificateStore::new(directory.path(), "kubelet-client");
        for (second, name) in ["a", "b", "c"].into_iter().enumerate() {
            store
                .save(
                    &example(name),
                    Timestamp::from_second(second as i64).unwrap(),
                )
                .unwrap();
        }
        assert!(
            fs::read_link(store.current())
                .unwrap()
                .ends_with("kubelet-client-1970-01-01-00-00-02.pem")
        );
        assert_eq!(fs::metadata(store.current()).unwrap().mode() & 0o777, 0o600);
        assert_eq!(store.versions().len(), 2);
        assert!(store.load().unwrap().names.contains("c"));

        fs::write(store.current(), &example("c")[..300]).unwrap();
        assert!(store.load().unwrap().names.contains("b"));
        assert!(CertificatePair::parse(&fs::read(store.current()).unwrap()).is_ok());

        fs::remove_file(store.current()).unwrap();
        assert!(store.load().is_none());
    }
}
