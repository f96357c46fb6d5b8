//! Reads the kernel's small text files, with errors that name the file.

use std::path::Path;
use std::{fs, io};

use plimsoll_model::CpuSet;

use crate::Error;

/// Reads a file's text, without the white space around it.
pub fn read(path: impl AsRef<Path>) -> Result<String, Error> {
    let bytes = fs::read(&path).map_err(Error::file("read", &path))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// Reads a file and parses its text. `None` from the parser becomes an error.
pub fn parse<T>(
    path: impl AsRef<Path>,
    parser: impl FnOnce(&str) -> Option<T>,
) -> Result<T, Error> {
    parser(&read(&path)?)
        .ok_or_else(|| Error::file("understand", path)(io::ErrorKind::InvalidData.into()))
}

pub fn number(path: impl AsRef<Path>) -> Result<u64, Error> {
    parse(path, |text| text.parse().ok())
}

/// Reads a list of CPUs or NUMA nodes, such as `0-3,8`.
pub fn cpu_set(path: impl AsRef<Path>) -> Result<CpuSet, Error> {
    parse(path, |list| list.parse().ok())
}

/// Converts a text such as `2048 kB` to bytes.
pub fn kibibytes(text: &str) -> Option<u64> {
    text.strip_suffix("kB")?
        .trim()
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}

/// Lists the names of the folders in a folder. A folder that can't be read has none.
pub fn folders(path: impl AsRef<Path>) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|e| e.file_name().into_string())
}
