//! Replaces a file or a symbolic link so that a reader sees the old one or the new, never a part.
//!
//! The new content is written under a temporary name in the same folder, and then renamed. The
//! folder must exist, and only one writer may replace a given path at a time. Errors are the
//! system's own, so callers add the path.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;
/// The mode of a file that anyone may read.
pub const PUBLIC: u32 = 0o644;

/// What a replacement must survive.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Durability {
    /// A crash of the process. Nothing is synced, so a power cut may leave an empty file.
    Crash,
    /// A power cut may undo the replacement, but leaves a whole file. Only the file is synced.
    Contents,
    /// A power cut. The file and its folder are synced, which can take tens of milliseconds.
    PowerCut,
}

/// Replaces `path` with a file that holds `contents` and has exactly `mode`, whatever the umask.
///
/// The temporary name is `path` with `.new` added. If `path` is a symbolic link, the link itself
/// is replaced.
pub fn write(
    path: &Path,
    contents: impl AsRef<[u8]>,
    mode: u32,
    durability: Durability,
) -> io::Result<()> {
    write_bytes(path, contents.as_ref(), mode, durability)
}

fn write_bytes(path: &Path, contents: &[u8], mode: u32, durability: Durability) -> io::Result<()> {
    let temporary = path.with_added_extension("new");
    let result = create(&temporary, mode).and_then(|mut file| {
        file.write_all(contents)?;
        commit(&file, &temporary, path, durability)
    });
    if result.is_err() {
        // The usual cause is a full disk, where a partial copy would hold on to the last space.
        let _ = fs::remove_file(&temporary);
    }
    result
}

/// Renames `file`, which the caller has written at `temporary`, to `path`.
///
/// This is the last step of [`write`], for content that is too large to hold in memory.
pub fn commit(
    file: &File,
    temporary: &Path,
    path: &Path,
    durability: Durability,
) -> io::Result<()> {
    if durability != Durability::Crash {
        file.sync_all()?;
    }
    rename(temporary, path, durability)
}

/// Points the symbolic link `link` at `target`.
///
/// The caller chooses the `temporary` name, because programs that watch kubelet's folders expect
/// kubelet's names, such as `..data_tmp`.
pub fn symlink(
    target: &Path,
    temporary: &Path,
    link: &Path,
    durability: Durability,
) -> io::Result<()> {
    remove_leftover(temporary);
    std::os::unix::fs::symlink(target, temporary)?;
    rename(temporary, link, durability)
}

fn create(temporary: &Path, mode: u32) -> io::Result<File> {
    remove_leftover(temporary);
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(temporary)?;
    // The umask may have cleared some of the bits.
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

/// Removes what a killed writer left. It can't be reused: others may have it open, or it may be a
/// link. If it can't be removed, creating the new one reports the error.
fn remove_leftover(temporary: &Path) {
    let _ = fs::remove_file(temporary);
}

fn rename(temporary: &Path, path: &Path, durability: Durability) -> io::Result<()> {
    fs::rename(temporary, path)?;
    if durability == Durability::PowerCut {
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        File::open(folder.unwrap_or(Path::new(".")))?.sync_all()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_secret_is_private_even_over_a_public_file_and_a_leftover() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.key");
        write(&path, "old", 0o666, Durability::Crash).unwrap();
        assert_eq!(mode(&path), 0o666);
        fs::write(folder.path().join("a.key.new"), "a longer leftover").unwrap();

        write(&path, "new", PRIVATE, Durability::PowerCut).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(mode(&path), 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_at_the_temporary_name_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let other = folder.path().join("other");
        fs::write(&other, "kept").unwrap();
        std::os::unix::fs::symlink(&other, folder.path().join("a.new")).unwrap();
        write(&folder.path().join("a"), "new", PUBLIC, Durability::Crash).unwrap();
        assert_eq!(fs::read_to_string(other).unwrap(), "kept");
    }

    #[test]
    fn a_failed_write_leaves_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::create_dir(&path).unwrap();
        let error = write(&path, "new", PUBLIC, Durability::Crash).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::IsADirectory);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_is_replaced_despite_a_leftover() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("..data");
        let temporary = folder.path().join("..data_tmp");
        for target in ["first", "second"].map(Path::new) {
            fs::write(&temporary, "leftover").unwrap();
            symlink(target, &temporary, &link, Durability::PowerCut).unwrap();
            assert_eq!(fs::read_link(&link).unwrap(), target);
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
