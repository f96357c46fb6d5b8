//! Files that a reader sees whole or not at all, so that a program may reload them at any moment.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::Error;

/// Replaces `path` atomically with a file that only its owner can read.
pub fn write_secret(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text, 0o600).map_err(|cause| Error::Write { path: path.into(), cause })
}

/// Replaces `path` atomically with a file that anyone can read.
pub fn write_public(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text, 0o644).map_err(|cause| Error::Write { path: path.into(), cause })
}

fn replace(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
    // A draft left by a killed writer keeps its old mode, and the umask may have narrowed a new one's.
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(text.as_bytes())?;
    fs::rename(draft, path)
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
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
