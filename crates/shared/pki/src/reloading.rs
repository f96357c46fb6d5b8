//! A value that follows the files that it is read from.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::Cause;

/// Several times the size of a bundle of all public authorities.
const MAX_FILE_BYTES: u64 = 3 << 20;

/// Looks at its files when it is used, so it costs nothing in between. The last good value outlives
/// a bad file.
#[derive(Debug)]
pub struct Reloading<T> {
    files: Vec<PathBuf>,
    parse: fn(&[u8]) -> Result<T, Cause>,
    state: Mutex<(Vec<Option<Version>>, Option<T>)>,
}

/// Inode, size and time of change.
type Version = (u64, u64, i64, i64);

impl<T: Clone> Reloading<T> {
    /// `parse` gets the files' contents, one after another.
    pub fn new(files: Vec<PathBuf>, parse: fn(&[u8]) -> Result<T, Cause>) -> Self {
        let this = Self {
            files,
            parse,
            state: Mutex::new((Vec::new(), None)),
        };
        // So that a wrong path is reported at start.
        this.current();
        this
    }

    pub fn current(&self) -> Option<T> {
        let version =
            |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let versions: Vec<_> = self
            .files
            .iter()
            .map(|file| fs::metadata(file).ok().map(version))
            .collect();
        let (seen, value) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if *seen != versions {
            *seen = versions;
            match read_all(&self.files).and_then(|text| (self.parse)(&text)) {
                Ok(new) => *value = Some(new),
                Err(cause) if value.is_some() => {
                    tracing::warn!("keeping the last good {:?}: {cause}", self.files)
                }
                Err(cause) => {
                    tracing::error!("can't use {:?} until it is mended: {cause}", self.files)
                }
            }
        }
        value.clone()
    }
}

/// A file of certificates or keys, if it is within the limit.
pub fn read_file(file: &Path) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::new();
    if fs::File::open(file)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_FILE_BYTES
    {
        return Err(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20).into());
    }
    Ok(bytes)
}

/// The files' contents, one after another.
pub fn read_all(files: &[PathBuf]) -> Result<Vec<u8>, Cause> {
    Ok(files
        .iter()
        .map(|file| read_file(file))
        .collect::<Result<Vec<_>, _>>()?
        .join(&b'\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused() {
        assert_eq!(
            read_all(&["/dev/zero".into()]).unwrap_err().to_string(),
            "larger than the limit of 3 MiB"
        );
    }

    #[test]
    fn the_last_good_value_stays() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("number");
        let number =
            Reloading::<u32>::new(
                vec![file.clone()],
                |text| Ok(str::from_utf8(text)?.parse()?),
            );
        assert_eq!(number.current(), None);
        for (text, expected) in [("1", 1), ("torn", 1), ("22", 22), ("", 22)] {
            fs::write(&file, text).unwrap();
            assert_eq!(number.current(), Some(expected));
        }
        fs::remove_file(file).unwrap();
        assert_eq!(number.current(), Some(22));
    }
}
