//! From a file's bytes to text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::MAX_DOCUMENT_BYTES;
use crate::{Error, Place};

/// The text of a file that is within the size limit. It blocks.
pub fn read(path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(path).map_err(|error| Place::file(path, None).error(error))?;
    decode(&bytes).map_err(|(line, message)| Place::file(path, line).error(message))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Without NONBLOCK, opening a named pipe in the manifest folder would wait for a writer for
    // ever.
    let file = File::from(rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT_BYTES {
        return Err(io::Error::other(format!(
            "larger than the limit of {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        )));
    }
    Ok(bytes)
}

/// An error may have the line.
pub fn decode(bytes: &[u8]) -> Result<String, (Option<u64>, &'static str)> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        // A document starts with an ASCII character, so YAML tells UTF-16 without a mark by the
        // zero beside it.
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => {
                let line = 1 + bytes[..error.valid_up_to()]
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .count();
                return Err((
                    Some(line as u64),
                    "not UTF-8 or UTF-16: save the file as UTF-8",
                ));
            }
        },
    };
    // The parser would take a zero for the end of the file, and silently drop the rest.
    if let Some((before, _)) = text.split_once('\0') {
        return Err((
            Some(1 + before.matches('\n').count() as u64),
            "holds a zero byte: the file is damaged, or not text",
        ));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, (Option<u64>, &'static str)> {
    let damaged = (None, "starts as UTF-16, but is not valid UTF-16");
    let (pairs, []) = bytes.as_chunks() else {
        return Err(damaged);
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .map_err(|_| damaged)
}
