//! Helpers for work with files: errors that name the path, exact modes, and private files.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use crate::atomic_file::{self, Durability};

/// Returns a function for `map_err` that adds `path` to an error, since the system leaves it out.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Treats the removal of something that is already gone as a success.
pub fn absent_ok(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Creates the directory `path` and its missing parents, each with `mode`.
pub fn make_dirs(path: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .map_err(at(path))
}

/// Sets exactly `mode`, whatever the umask.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).map_err(at(path))
}

/// Lists the names in a directory. One that can't be read counts as empty.
pub fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

/// Replaces a file that only its owner may read, so that a power cut leaves the old content or the
/// new. It creates the missing directories, and writes nothing if the file already has `content`.
pub fn replace_private(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    make_dirs(path.parent().unwrap_or(path), 0o700)?;
    atomic_file::write(path, content, atomic_file::PRIVATE, Durability::Contents)
}
