//! The file and mount operations that the plugins share. Unless its name says otherwise, each
//! function blocks.
//!
//! A container can plant symbolic links in a volume at any moment, and a volume may have other
//! people's data mounted inside it. The code that walks a volume is written for both.

pub mod atomic_writer;
pub mod erase;
pub mod locked_bind;
pub mod mounts;
pub mod open;
pub mod ownership;
pub mod sub_path;
pub mod sub_path_copy;
pub mod tree;
pub mod volume_dir;

use std::{
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
};

/// Returns a path that leads to the open `file` itself, whatever happens to the file's name.
fn fd_path(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
