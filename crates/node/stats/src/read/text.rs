//! The kernel's small text files, read on the stack.

use std::{fs::File, io::Read};

use rustix::fs::{Mode, OFlags};

/// Only a table is ever longer: the host's interfaces, with more than a hundred pods.
const MOST: usize = 16 << 10;

/// Hands a file's text to `parse`. The kernel may give a table one page at a time, so this reads to
/// the end.
pub fn table<T>(path: impl rustix::path::Arg, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut buffer, mut length) = ([0; MOST], 0);
    while let count @ 1.. = rustix::io::read(&file, &mut buffer[length..]).ok()? {
        length += count;
        if length == MOST {
            let mut whole = buffer.to_vec();
            File::from(file).read_to_end(&mut whole).ok()?;
            return parse(std::str::from_utf8(&whole).ok()?);
        }
    }
    parse(std::str::from_utf8(&buffer[..length]).ok()?)
}

/// The same for a file that the kernel writes in one go, which saves a system call.
pub fn record<T>(path: impl rustix::path::Arg, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut buffer = [std::mem::MaybeUninit::uninit(); MOST];
    let (text, _) = rustix::io::read(&file, &mut buffer).ok()?;
    parse(std::str::from_utf8(text).ok()?)
}

pub fn number(text: &str) -> Option<u64> {
    text.trim_ascii().parse().ok()
}

/// The numbers that follow `keys` in lines of a key, a space and a number. A missing one is 0.
pub fn fields<const N: usize>(text: &str, keys: [&str; N]) -> [u64; N] {
    let (mut values, mut words) = ([0; N], text.split_ascii_whitespace());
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
        for length in [super::MOST - 1, super::MOST, 3 * super::MOST + 1] {
            std::fs::write(&file, "x".repeat(length)).unwrap();
            assert_eq!(
                super::table(file.path(), |text| Some(text.len())),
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
