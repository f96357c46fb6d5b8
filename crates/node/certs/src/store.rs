//! Issued certificates on disk, laid out as kubelet does: `NAME-current.pem` links to
//! `NAME-TIME.pem`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::Cause;
use crate::pair::Pair;

#[derive(Clone)]
pub(crate) struct Store {
    directory: PathBuf,
    name: &'static str,
}

impl Store {
    pub fn new(directory: &Path, name: &'static str) -> Self {
        Self {
            directory: std::path::absolute(directory).unwrap_or_else(|_| directory.into()),
            name,
        }
    }

    pub fn current(&self) -> PathBuf {
        self.directory.join(format!("{}-current.pem", self.name))
    }

    /// The current pair. If that is torn, the newest whole one takes its place. A deleted link asks
    /// for a new one.
    pub fn load(&self) -> Option<Pair> {
        let read = |file: &Path| -> Result<Pair, Cause> { Pair::parse(&fs::read(file)?) };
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
    pub fn save(&self, pem: &[u8], now: Timestamp) -> io::Result<()> {
        let file = self.directory.join(format!(
            "{}-{}.pem",
            self.name,
            now.strftime("%Y-%m-%d-%H-%M-%S")
        ));
        write_whole(&file, pem, 0o600)?;
        self.link(&file)?;
        for old in self
            .versions()
            .iter()
            .rev()
            .filter(|old| **old != file)
            .skip(1)
        {
            // One that stays does no harm, and the next renewal tries again.
            let _ = fs::remove_file(old);
        }
        Ok(())
    }

    fn link(&self, file: &Path) -> io::Result<()> {
        let next = self.directory.join(format!("{}-updated.pem", self.name));
        // It exists only after a crash.
        let _ = fs::remove_file(&next);
        symlink(file, &next)?;
        fs::rename(next, self.current())?;
        File::open(&self.directory)?.sync_all()
    }

    /// Oldest first.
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

/// After a crash or a power cut, the file is either as it was or complete.
pub(crate) fn write_whole(file: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let write = || {
        let file = std::path::absolute(file)?;
        let directory = file.parent().unwrap_or(&file);
        fs::create_dir_all(directory)?;
        let draft = file.with_added_extension("tmp");
        // A leftover could have a looser mode.
        let _ = fs::remove_file(&draft);
        let mut output = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft)?;
        output.write_all(contents)?;
        output.sync_all()?;
        fs::rename(draft, &file)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("can't write {}: {error}", file.display()),
        )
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
        let store = Store::new(directory.path(), "kubelet-client");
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
        assert!(Pair::parse(&fs::read(store.current()).unwrap()).is_ok());

        fs::remove_file(store.current()).unwrap();
        assert!(store.load().is_none());
    }
}
