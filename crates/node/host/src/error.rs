//! The errors of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// Why a file, a cgroup or systemd couldn't be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("the D-Bus call {call} failed: {cause}")]
    Bus {
        call: &'static str,
        cause: Box<zbus::Error>,
    },
    #[error("systemd's job for {unit} ended with {result:?}")]
    Job { unit: String, result: String },
    #[error(
        "the cgroup driver is systemd, but systemd isn't running here: set cgroupDriver to \
         cgroupfs"
    )]
    NoSystemd,
    #[error("no cgroup file system is mounted")]
    NoCgroups,
    #[error("the {controller} cgroup controller is not available in {group}")]
    NoController {
        controller: &'static str,
        group: String,
    },
    #[error("{0:?} can't be part of a cgroup's name")]
    Name(String),
}

impl Error {
    /// Returns a function for `map_err` that adds the action and the path to an I/O error.
    pub(crate) fn file(
        action: &'static str,
        path: impl AsRef<Path>,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.as_ref().to_owned(),
            cause,
        }
    }

    /// Returns a function for `map_err` that adds the call's name to a D-Bus error.
    pub(crate) fn bus(call: &'static str) -> impl FnOnce(zbus::Error) -> Self {
        move |cause| Self::Bus {
            call,
            cause: Box::new(cause),
        }
    }

    pub(crate) fn has_kind(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::File { cause, .. } if cause.kind() == kind)
    }
}
