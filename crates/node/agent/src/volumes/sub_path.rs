//! Mounting a part of a volume. Containers can plant and swap symbolic links there at any moment,
//! so each step is opened first and checked after, and what gets mounted is the open file, not its
//! name.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, fstat, mkdirat, openat},
    io::Errno,
    mount::mount_bind,
};

use super::mounts;
use crate::files;

/// Binds `inner`, a path within `volume`, at `target`. Missing folders are made with the volume's
/// own mode.
pub fn bind(volume: &Path, inner: &str, target: &Path) -> io::Result<()> {
    let source = open_within(volume, inner)?;
    // An earlier run of the container left its mount here.
    while mounts::detach(target).is_ok() {}
    files::absent_ok(fs::remove_dir(target).or_else(|_| fs::remove_file(target)))?;
    files::make_dirs(target.parent().unwrap_or(target), 0o750)?;
    if FileType::from_raw_mode(fstat(&source)?.st_mode).is_dir() {
        fs::create_dir(target)?;
    } else {
        fs::write(target, "")?;
    }
    Ok(mount_bind(by_number(&source), target)?)
}

pub(super) fn by_number(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn open_within(volume: &Path, inner: &str) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let mut current = openat(CWD, volume, flags, Mode::empty())?;
    let (root, mode) = (
        fs::read_link(by_number(&current))?,
        fstat(&current)?.st_mode & 0o7777,
    );
    for part in Path::new(inner).components() {
        let name = match part {
            Component::Normal(name) => name,
            Component::CurDir => continue,
            Component::ParentDir => return Err(io::Error::other("it must not contain '..'")),
            _ => return Err(io::Error::other("it must not be an absolute path")),
        };
        let mut opened = openat(&current, name, flags, Mode::empty());
        let made = matches!(opened, Err(Errno::NOENT))
            && mkdirat(&current, name, Mode::from_raw_mode(mode)).is_ok();
        if opened.is_err() {
            opened = openat(
                &current,
                name,
                flags | OFlags::DIRECTORY | OFlags::NOFOLLOW,
                Mode::empty(),
            );
        }
        current = opened?;
        if !fs::read_link(by_number(&current))?.starts_with(&root) {
            return Err(io::Error::other("it leads out of the volume"));
        }
        if made {
            files::set_mode(&by_number(&current), mode)?;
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
            fs::read_link(by_number(&opened)).unwrap(),
            volume.join("real/new/er")
        );
        for inner in [
            "up",
            "up/made",
            "near",
            "dangling",
            "dangling/made",
            "real/../..",
            "/real",
        ] {
            assert!(open_within(&volume, inner).is_err(), "{inner}");
        }
        assert_eq!(files::names(&top).len(), 2, "something was made outside");
    }
}
