//! Reads PEM files, and reads them again when they change.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use plimsoll_base::{FileVersion, lock};
use plimsoll_config::text;

use crate::Error;

/// Reading and parsing fail with different types, and either is only logged.
type LoadError = Box<dyn std::error::Error + Send + Sync>;
type Parser<T> = Box<dyn Fn(&[u8]) -> Result<T, LoadError> + Send + Sync>;

/// A value that is parsed from files, and parsed again when one of them changes.
///
/// The files are checked each time that the value is used, so it costs nothing in between. If they
/// become unusable, the last good value stays.
pub struct Reloading<T> {
    files: Vec<PathBuf>,
    parse: Parser<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The files' versions when they were last read, whether or not that succeeded.
    versions: Vec<Option<FileVersion>>,
    value: Option<T>,
}

impl<T: Clone + 'static> Reloading<T> {
    /// `parse` gets the text of all the files, joined.
    pub fn new<E: Into<LoadError> + 'static>(
        files: Vec<PathBuf>,
        parse: fn(&[u8]) -> Result<T, E>,
    ) -> Self {
        let this = Self {
            files,
            parse: Box::new(move |pem| parse(pem).map_err(Into::into)),
            state: Mutex::new(State {
                versions: Vec::new(),
                value: None,
            }),
        };
        // The first read happens here, so that a wrong path is logged at start.
        this.current();
        this
    }

    /// The latest good value, or `None` if the files have never been usable.
    pub fn current(&self) -> Option<T> {
        let files = &self.files;
        let versions: Vec<_> = files.iter().map(|file| FileVersion::of(file)).collect();
        let mut state = lock(&self.state);
        if state.versions != versions {
            state.versions = versions;
            match self.load() {
                Ok(value) => state.value = Some(value),
                Err(error) if state.value.is_some() => {
                    tracing::warn!("keeping the last good {files:?}: {error}");
                }
                Err(error) => tracing::error!("can't use {files:?} until it is mended: {error}"),
            }
        }
        state.value.clone()
    }

    fn load(&self) -> Result<T, LoadError> {
        (self.parse)(read_files(&self.files)?.as_bytes())
    }
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reloading").field(&self.files).finish()
    }
}

/// Reads a file of certificates or keys as text.
pub fn read_file(file: &Path) -> Result<String, Error> {
    let bytes = text::read_bounded(File::open(file)?)?;
    Ok(text::decode_pem(&bytes).into_owned())
}

/// Reads several such files, and joins their texts with a line end.
pub fn read_files(files: &[PathBuf]) -> Result<String, Error> {
    let texts: Result<Vec<_>, _> = files.iter().map(|file| read_file(file)).collect();
    Ok(texts?.join("\n"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_endless_file_is_refused() {
        assert_eq!(
            read_files(&["/dev/zero".into()]).unwrap_err().to_string(),
            "larger than the limit of 3 MiB"
        );
    }

    #[test]
    fn a_key_that_windows_saved_or_that_has_a_latin_1_comment_is_read() {
        let pem = crate::SigningKey::generate().unwrap().private;
        let marked = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let commented = [b"friendlyName: caf\xe9\n", pem.as_bytes()].concat();
        for bytes in [utf16, marked.into_bytes(), commented] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            let text = read_file(file.path()).unwrap();
            crate::PrivateKey::parse(text.as_bytes()).unwrap();
        }
    }

    #[test]
    fn the_last_good_value_stays() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("number");
        let number = Reloading::<u32>::new(vec![file.clone()], |text| {
            String::from_utf8_lossy(text).parse()
        });
        assert_eq!(number.current(), None);
        for (text, expected) in [("1", 1), ("torn", 1), ("22", 22), ("", 22)] {
            fs::write(&file, text).unwrap();
            assert_eq!(number.current(), Some(expected));
        }
        fs::remove_file(file).unwrap();
        assert_eq!(number.current(), Some(22));
    }
}
