//! Turns the bytes of a file that a user wrote into text. Every such file is read through here.
//!
//! A file is UTF-8, unless a byte-order mark says that it is UTF-16, as Windows' tools save it.
//! Nothing is guessed: other bytes get an error that gives the line and the cure.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::{Error, Location};

/// The size of the largest file that is read. The API server takes no larger object either.
pub const MAX_FILE_BYTES: u64 = 3 << 20;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Bytes that are not text. The message leaves out the line, which goes after the file's name.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("not UTF-8 or UTF-16: save the file as UTF-8")]
    Malformed { line: u64 },
    #[error(
        "holds a zero byte, so it isn't text, or is UTF-16 without a byte-order mark: save the \
         file as UTF-8"
    )]
    ZeroByte { line: u64 },
}

impl DecodeError {
    /// The line of the first bad byte, counted from 1.
    pub fn line(self) -> u64 {
        let (Self::Malformed { line } | Self::ZeroByte { line }) = self;
        line
    }

    /// The same error, with the file's name and the line in its message.
    pub fn in_file(self, path: &Path) -> Error {
        Location::file(path, Some(self.line())).error(self)
    }
}

/// Decodes a file's bytes, and drops its byte-order mark. UTF-8 is not copied.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // A parser may take a zero for the end of the file, and silently drop the rest.
    if text.contains('\0') {
        let line = line_of('\0', &text);
        return Err(DecodeError::ZeroByte { line });
    }
    if is_malformed {
        let line = line_of(char::REPLACEMENT_CHARACTER, &text);
        return Err(DecodeError::Malformed { line });
    }
    // A tool that doesn't know the mark keeps it as text, and may write another before it.
    if text.starts_with(BYTE_ORDER_MARK) {
        return Ok(text.trim_start_matches(BYTE_ORDER_MARK).to_owned().into());
    }
    Ok(text)
}

/// Like [`decode`], for a PEM file. Its blocks are ASCII, and the text around them is a comment
/// that may be in any encoding. A bad byte inside a block is left for the PEM parser to refuse.
pub fn decode_pem(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads a regular file of at most [`MAX_FILE_BYTES`] as text. It blocks on the disk.
pub fn read(path: &Path) -> Result<String, Error> {
    let bytes = open_regular(path)
        .and_then(read_bounded)
        .map_err(|error| Location::file(path, None).error(error))?;
    let text = decode(&bytes).map_err(|error| error.in_file(path))?;
    Ok(text.into_owned())
}

/// Reads at most [`MAX_FILE_BYTES`], and refuses a source that has more.
///
/// Use it with [`decode`] where the source may be a pipe, or where the I/O error's kind matters.
pub fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

fn open_regular(path: &Path) -> io::Result<File> {
    // Without NONBLOCK, a named pipe in the manifest folder would wait for a writer for ever.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok(file)
}

/// The line on which `wanted` first occurs. A line ends with LF, CRLF or CR.
fn line_of(wanted: char, text: &str) -> u64 {
    let before = text.split(wanted).next().unwrap_or_default();
    let line_ends = before.matches(['\r', '\n']).count() - before.matches("\r\n").count();
    1 + line_ends as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "a\r\ncafé\r\n";

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn a_byte_order_mark_is_honoured() {
        let marked = format!("\u{feff}{TEXT}");
        let forms = [
            TEXT.into(),
            marked.clone().into(),
            format!("\u{feff}{marked}").into(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ];
        for bytes in forms {
            assert_eq!(decode(&bytes).unwrap(), TEXT, "{bytes:?}");
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        for latin1 in [&b"a\nb\n\xe9"[..], b"a\r\nb\r\n\xe9", b"a\rb\r\xe9"] {
            assert_eq!(decode(latin1), Err(DecodeError::Malformed { line: 3 }));
        }
        let mut truncated = utf16("\u{feff}a\nb", u16::to_le_bytes);
        truncated.pop();
        assert_eq!(decode(&truncated), Err(DecodeError::Malformed { line: 2 }));
        assert_eq!(decode(b"a\n\0"), Err(DecodeError::ZeroByte { line: 2 }));
    }

    #[test]
    fn utf16_without_a_mark_is_refused() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes = utf16(TEXT, to_bytes);
            assert_eq!(decode(&bytes), Err(DecodeError::ZeroByte { line: 1 }));
        }
    }
}
