//! Reading the kernel's small text files.

use std::path::Path;
use std::{fs, io};

use crate::Error;

/// A file's text, without the white space around it.
pub(crate) fn read(path: impl AsRef<Path>) -> Result<String, Error> {
    let bytes = fs::read(&path).map_err(Error::file("read", &path))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub(crate) fn parse<T>(path: impl AsRef<Path>, parser: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
    parser(&read(&path)?).ok_or_else(|| Error::file("understand", path)(io::ErrorKind::InvalidData.into()))
}

pub(crate) fn number(path: impl AsRef<Path>) -> Result<u64, Error> {
    parse(path, |text| text.parse().ok())
}

/// The members of a list such as `0-3,8`.
pub(crate) fn members(list: &str) -> Option<Vec<usize>> {
    let mut members = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        members.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(members)
}

/// The names of the folders in a folder. One that can't be read has none.
pub(crate) fn folders(path: impl AsRef<Path>) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).flat_map(|e| e.file_name().into_string())
}

/// Runs work that may wait on a kernel lock or a disk away from the agent's one thread.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn expands_lists() {
        assert_eq!(super::members("0-2,8"), Some(vec![0, 1, 2, 8]));
        assert_eq!(super::members(""), None);
    }
}
