//! Files that a reader sees whole or not at all, so that a program may reload them at any moment.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::Error;

/// Replaces `path` atomically with a file that only its owner can read.
pub fn write_secret(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text, 0o600, false)
}

/// Replaces `path` atomically with a file that anyone can read.
pub fn write_public(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text, 0o644, false)
}

/// As [`write_secret`], and after a power cut too the file is the old one or the new.
pub fn write_durably(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text, 0o600, true)
}

fn replace(path: &Path, text: &str, mode: u32, sync: bool) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let write = || -> io::Result<()> {
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&draft)?;
        // A draft left by a killed writer keeps its old mode, and the umask may have narrowed a new
        // one's.
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(text.as_bytes())?;
        sync.then(|| file.sync_all()).transpose()?;
        fs::rename(&draft, path)?;
        path.parent()
            .filter(|_| sync)
            .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().map_err(|cause| {
        let _ = fs::remove_file(&draft);
        Error::Write {
            path: path.into(),
            cause,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_private_even_over_a_public_file_and_a_stale_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.key");
        write_public(&path, "old").unwrap();
        write_public(&folder.path().join("a.key.new"), "a longer, stale draft").unwrap();
        write_secret(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
