//! Removing a folder without following a link or entering a mount, whatever the mount table showed
//! a moment ago.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use rustix::fs::{Mode, OFlags, open};

use super::sub_path::by_number;
use crate::files;

/// What lies deeper is moved to the top, which bounds the stack and the open files.
const DEEPEST: usize = 64;

/// Fails as busy at a mount point. What is absent is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    remove_below(None, path, 0).map_err(files::at(path))
}

fn remove_below(top: Option<&Path>, path: &Path, depth: usize) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        done => return files::absent_ok(done),
    }
    loop {
        // The kernel calls a mount point busy before it looks whether it is empty.
        match fs::remove_dir(path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            done => return files::absent_ok(done),
        }
        if let Some(top) = top.filter(|_| depth > DEEPEST) {
            return fs::rename(
                path,
                top.join(format!("deep-{}", jiff::Timestamp::now().as_nanosecond())),
            );
        }
        let folder = open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let here = by_number(&folder);
        for entry in fs::read_dir(&here)? {
            remove_below(
                Some(top.unwrap_or(&here)),
                &entry?.path(),
                depth.saturating_add(1),
            )?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_any_depth_and_nothing_behind_a_link() {
        let top = tempfile::tempdir().unwrap();
        let (doomed, kept) = (top.path().join("doomed"), top.path().join("kept"));
        let deep = doomed.join("d/".repeat(DEEPEST * 5));
        for folder in [&deep, &kept] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        std::os::unix::fs::symlink(&kept, doomed.join("link")).unwrap();
        remove(&doomed).unwrap();
        assert_eq!([top.path(), &kept].map(files::names), [["kept"], ["file"]]);
        remove(&doomed).unwrap();
    }
}
