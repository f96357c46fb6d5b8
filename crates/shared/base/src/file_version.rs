//! Tells whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Differs between two calls if the file was written or replaced in between.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct FileVersion {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl FileVersion {
    /// Follows symbolic links. It is `None` if the file is missing or out of reach.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanos: metadata.ctime_nsec(),
        })
    }
}
