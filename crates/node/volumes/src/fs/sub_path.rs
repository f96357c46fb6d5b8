//! Bind-mounts a `subPath` of a volume.
//!
//! A container can plant or swap a symbolic link in the volume at any moment. So each component of
//! the path is opened first and checked afterwards, and the open file is mounted rather than its
//! name.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Component, Path},
};

use plimsoll_base::files;
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, fstat, mkdirat, openat},
    io::Errno,
    mount::mount_bind,
};

use super::{fd_path, mounts};

/// Why a subPath can't be mounted.
#[derive(Debug, thiserror::Error)]
pub enum SubPathError {
    #[error("it must not contain '..'")]
    ParentComponent,
    #[error("it must not be an absolute path")]
    Absolute,
    #[error("it leads out of the volume")]
    OutsideVolume,
    /// Each attempt to copy a projection's subPath met an update of the volume.
    #[error("the volume keeps changing")]
    KeepsChanging,
    #[error("it holds something other than files and folders")]
    SpecialFile,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for SubPathError {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// Bind-mounts `sub_path` of the directory `volume` at `target`. Missing directories on the way are
/// created, with the mode of the volume itself.
pub fn bind(volume: &Path, sub_path: &str, target: &Path) -> Result<(), SubPathError> {
    let source = open_within(volume, sub_path)?;
    // An earlier run of the container may have left its mount here.
    while mounts::detach(target).is_ok() {}
    files::absent_ok(fs::remove_dir(target).or_else(|_| fs::remove_file(target)))?;
    files::make_dirs(target.parent().unwrap_or(target), 0o750)?;
    if FileType::from_raw_mode(fstat(&source)?.st_mode).is_dir() {
        fs::create_dir(target)?;
    } else {
        fs::write(target, "")?;
    }
    Ok(mount_bind(fd_path(&source), target)?)
}

/// Opens `sub_path`, following only those symbolic links that stay inside `volume`.
fn open_within(volume: &Path, sub_path: &str) -> Result<OwnedFd, SubPathError> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let mut current = openat(CWD, volume, flags | OFlags::DIRECTORY, Mode::empty())?;
    let root = fs::read_link(fd_path(&current))?;
    let mode = fstat(&current)?.st_mode & 0o7777;
    for component in Path::new(sub_path).components() {
        let name = match component {
            Component::Normal(name) => name,
            Component::CurDir => continue,
            Component::ParentDir => return Err(SubPathError::ParentComponent),
            Component::RootDir | Component::Prefix(_) => return Err(SubPathError::Absolute),
        };
        let mut opened = openat(&current, name, flags, Mode::empty());
        let created = matches!(opened, Err(Errno::NOENT))
            && mkdirat(&current, name, Mode::from_raw_mode(mode)).is_ok();
        if opened.is_err() {
            // A container may already have swapped the new directory for a link.
            let flags = flags | OFlags::DIRECTORY | OFlags::NOFOLLOW;
            opened = openat(&current, name, flags, Mode::empty());
        }
        current = opened?;
        if !fs::read_link(fd_path(&current))?.starts_with(&root) {
            return Err(SubPathError::OutsideVolume);
        }
        if created {
            // The umask may have cleared some of the bits.
            files::set_mode(&fd_path(&current), mode)?;
        }
    }
    Ok(current)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_may_lead_anywhere_inside_and_nowhere_outside() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let volume = top.join("volume");
        fs::create_dir_all(volume.join("real")).unwrap();
        fs::create_dir(top.join("volume-next-door")).unwrap();
        for (name, to) in [
            ("in", "real"),
            ("up", ".."),
            ("near", "../volume-next-door"),
            ("dangling", "../absent"),
        ] {
            symlink(to, volume.join(name)).unwrap();
        }
        let opened = open_within(&volume, "in/./new/er").unwrap();
        assert_eq!(
            fs::read_link(fd_path(&opened)).unwrap(),
            volume.join("real/new/er")
        );
        for sub_path in [
            "up",
            "up/made",
            "near",
            "dangling",
            "dangling/made",
            "real/../..",
            "/real",
        ] {
            assert!(open_within(&volume, sub_path).is_err(), "{sub_path}");
        }
        assert_eq!(files::names(&top).len(), 2, "something was made outside");
    }

    #[test]
    fn a_volume_that_is_a_file_has_no_sub_path() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(open_within(file.path(), ".").is_err());
    }
}
