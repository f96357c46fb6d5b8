//! Reads and parses the kernel's small text files, in a buffer on the stack.

use std::{fs::File, io::Read};

use rustix::fs::{Mode, OFlags};

/// Only a table can be longer, such as that of the host's interfaces with over a hundred pods.
const BUFFER_SIZE: usize = 16 << 10;

/// Passes a file's text to `parse`. The kernel may return a table one page at a time, so this reads
/// until the end of the file.
pub fn read_to_end<T>(
    path: impl rustix::path::Arg,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut buffer = [0; BUFFER_SIZE];
    let mut length = 0;
    while let count @ 1.. = rustix::io::read(&file, &mut buffer[length..]).ok()? {
        length += count;
        if length == BUFFER_SIZE {
            let mut whole = buffer.to_vec();
            File::from(file).read_to_end(&mut whole).ok()?;
            return parse(std::str::from_utf8(&whole).ok()?);
        }
    }
    parse(std::str::from_utf8(&buffer[..length]).ok()?)
}

/// Like [`read_to_end`], for a file that the kernel returns in one read. That saves a system call.
pub fn read_once<T>(
    path: impl rustix::path::Arg,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut buffer = [std::mem::MaybeUninit::uninit(); BUFFER_SIZE];
    let (text, _) = rustix::io::read(&file, &mut buffer).ok()?;
    parse(std::str::from_utf8(text).ok()?)
}

pub fn number(text: &str) -> Option<u64> {
    text.trim_ascii().parse().ok()
}

/// Finds the number that follows each of `keys`, in lines of `KEY NUMBER`. A missing key gives 0.
pub fn fields<const N: usize>(text: &str, keys: [&str; N]) -> [u64; N] {
    let mut values = [0; N];
    let mut words = text.split_ascii_whitespace();
    while let Some(word) = words.next() {
        if let Some(index) = keys.iter().position(|key| *key == word) {
            values[index] = words.next().and_then(number).unwrap_or_default();
        }
    }
    values
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_table_is_read_to_its_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for length in [
            super::BUFFER_SIZE - 1,
            super::BUFFER_SIZE,
            3 * super::BUFFER_SIZE + 1,
        ] {
            std::fs::write(&file, "x".repeat(length)).unwrap();
            assert_eq!(
                super::read_to_end(file.path(), |text| Some(text.len())),
                Some(length)
            );
        }
    }

    #[test]
    fn keys_match_whole() {
        let text = "file_mapped 7\nfile 3\nMemFree:   12 kB\nbroken x\n";
        assert_eq!(
            super::fields(text, ["file", "MemFree:", "absent", "broken"]),
            [3, 12, 0, 0]
        );
    }
}
