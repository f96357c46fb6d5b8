//! Reading and creating files, with errors that name the path.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};

const TAIL_BYTES: u64 = 8192;
const TAIL_LINES: usize = 15;

/// Reads a file that Plimsoll wrote. Users' files go through [`plimsoll_config::text`].
pub fn read_text(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

/// Whether there is a file or folder at `path`.
pub fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

/// Creates a folder and its parents, if they are missing.
pub fn create_folder(path: &str, mode: u32) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .with_context(|| format!("cannot create {path}"))
}

/// A file in memory with these contents. Unlike a pipe, it needs no one to write while it is read.
pub fn memory_file(contents: &[u8]) -> std::io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(
        "input",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}

/// The last lines of a log that come after `offset`, indented for an error message.
pub fn log_tail(path: &Path, offset: u64) -> String {
    let mut tail = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        file.seek(SeekFrom::Start(start.max(offset)))?;
        file.read_to_end(&mut tail)
    });
    let tail = String::from_utf8_lossy(&tail);
    let lines: Vec<_> = tail.lines().map(|line| format!("  {line}")).collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
