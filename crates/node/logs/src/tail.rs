//! Finds and reads the last lines of a log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::decode::Decoder;
use crate::files;

/// Returns the offset at which the last `records` complete records before `end` start.
pub(crate) fn start_of_last(file: &File, records: u64, mut end: u64) -> io::Result<u64> {
    let mut block = [0; 8192];
    let mut line_ends = 0;
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        for (index, _) in block
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, byte)| **byte == b'\n')
        {
            if line_ends == records {
                return Ok(start + index as u64 + 1);
            }
            line_ends += 1;
        }
        end = start;
    }
    Ok(0)
}

/// Reads the last `lines` lines, cut to their last `max_bytes`, for a termination message. It
/// blocks on the disk.
pub fn tail(log: &Path, lines: usize, max_bytes: usize) -> io::Result<String> {
    let file = files::open_latest(log)?;
    let end = file.metadata()?.len();
    let mut offset = start_of_last(&file, lines as u64, end)?;
    let mut decoder = Decoder::new(None, false);
    let mut output = Vec::new();
    let mut block = [0; 8192];
    while offset < end {
        let block = &mut block[..(end - offset).min(8192) as usize];
        file.read_exact_at(block, offset)?;
        offset += block.len() as u64;
        decoder.feed(block, &mut output);
        // Three extra bytes cover a character that is cut here. Replacing invalid bytes later can
        // only lengthen the text.
        output.drain(..output.len().saturating_sub(max_bytes.saturating_add(3)));
    }
    let text = String::from_utf8_lossy(&output);
    Ok(text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_by_lines_and_by_bytes() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let records: String = (0..1000)
            .map(|n| format!("2026-01-02T03:04:05Z stdout F é{n}\n"))
            .collect();
        std::fs::write(&log, records).unwrap();
        assert_eq!(tail(log.path(), 2, 99).unwrap(), "é998\né999\n");
        assert_eq!(tail(log.path(), 0, 99).unwrap(), "");
        assert_eq!(tail(log.path(), 900, 11).unwrap(), "998\né999\n");
        assert_eq!(
            tail(log.path(), 700, usize::MAX).unwrap().lines().next(),
            Some("é300")
        );
        assert_eq!(
            tail(log.path(), 5000, usize::MAX).unwrap().lines().count(),
            1000
        );
    }
}
