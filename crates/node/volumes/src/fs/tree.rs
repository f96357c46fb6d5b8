//! Removes a directory tree without following a symbolic link or entering a mount. That holds even
//! for a mount that appeared after the mount table was last read.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use plimsoll_base::files;
use rustix::fs::{Mode, OFlags, open};

use super::fd_path;

/// A directory that lies deeper than this is moved up to the root, and removed from there. That
/// bounds the stack and the number of open files.
const MAX_DEPTH: usize = 64;

/// Removes a file or a directory tree. It fails as busy if it meets a mount point, and succeeds if
/// `path` is absent.
pub fn remove(path: &Path) -> io::Result<()> {
    remove_at(path, None, 0).map_err(files::at(path))
}

/// `root` is the top of the tree, or `None` if `path` is the top itself.
fn remove_at(path: &Path, root: Option<&Path>, depth: usize) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        result => return files::absent_ok(result),
    }
    loop {
        // The kernel refuses a mount point as busy before it checks for emptiness. So "not empty"
        // proves that this is no mount point, and that it is safe to enter.
        match fs::remove_dir(path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            result => return files::absent_ok(result),
        }
        if let Some(root) = root
            && depth > MAX_DEPTH
        {
            let name = format!("deep-{}", jiff::Timestamp::now().as_nanosecond());
            return fs::rename(path, root.join(name));
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = open(path, flags, Mode::empty())?;
        let dir_path = fd_path(&dir);
        let root = root.unwrap_or(&dir_path);
        for entry in fs::read_dir(&dir_path)? {
            remove_at(&entry?.path(), Some(root), depth.saturating_add(1))?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_any_depth_and_nothing_behind_a_link() {
        let top = tempfile::tempdir().unwrap();
        let doomed = top.path().join("doomed");
        let kept = top.path().join("kept");
        let deep = doomed.join("d/".repeat(MAX_DEPTH * 5));
        for dir in [&deep, &kept] {
            fs::create_dir_all(dir).unwrap();
            fs::write(dir.join("file"), "").unwrap();
        }
        std::os::unix::fs::symlink(&kept, doomed.join("link")).unwrap();
        remove(&doomed).unwrap();
        assert_eq!([top.path(), &kept].map(files::names), [["kept"], ["file"]]);
        remove(&doomed).unwrap();
    }
}
