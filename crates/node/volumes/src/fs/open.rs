//! Opens a file that a container has written to a volume.

use std::{fs::File, io, path::Path};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

use super::fd_path;

/// Opens the regular file at `path` for reading. Symbolic links and `..` are resolved as if
/// `volume` were the root, so they can't lead out of it. It needs Linux 5.6.
pub fn open_in_volume(volume: &Path, path: &str) -> io::Result<File> {
    // With `PATH`, opening a pipe doesn't block, and opening a device has no effect.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = open(volume, flags | OFlags::DIRECTORY, Mode::empty())?;
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let file = openat2(root, path, flags, Mode::empty(), within)?;
    if !FileType::from_raw_mode(fstat(&file)?.st_mode).is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(fd_path(&file))
}
