//! Errors that say where the bad input is.

use std::fmt;
use std::path::PathBuf;

/// Where a value came from.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Location {
    /// `field` is a path such as `spec.containers[0].name`, and empty for the file as a whole.
    File {
        path: PathBuf,
        line: Option<u64>,
        field: String,
    },
    /// A flag, named without its dashes.
    Flag(&'static str),
    /// The default value of this field, which the user didn't set.
    Default(&'static str),
}

impl Location {
    /// A whole file, or one line of it.
    pub fn file(path: impl Into<PathBuf>, line: Option<u64>) -> Self {
        Self::File {
            path: path.into(),
            line,
            field: String::new(),
        }
    }

    /// An error about the value at this location.
    pub fn error(self, message: impl fmt::Display) -> Error {
        Error {
            location: self,
            message: message.to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line, field } => {
                write!(f, "{}", path.display())?;
                if let Some(line) = line {
                    write!(f, ":{line}")?;
                }
                if field.is_empty() {
                    Ok(())
                } else {
                    write!(f, ": {}", field.escape_debug())
                }
            }
            Self::Flag(name) => write!(f, "--{name}"),
            Self::Default(field) => write!(f, "{field} (not set)"),
        }
    }
}

/// Input that can't be used. It prints as `FILE:LINE: FIELD: MESSAGE` or `--FLAG: MESSAGE`.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    pub location: Location,
    pub message: String,
}
