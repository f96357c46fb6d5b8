//! A file or folder of the host, checked to be of the kind that the pod expects.

use std::{
    fs::{self, FileType},
    io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
};

use crate::files;

pub fn check(path: &Path, kind: &str) -> io::Result<()> {
    let (is, noun): (fn(&FileType) -> bool, _) = match kind {
        "" => return Ok(()),
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "file"),
        "Socket" => (FileType::is_socket, "socket file"),
        "CharDevice" => (FileType::is_char_device, "character device"),
        "BlockDevice" => (FileType::is_block_device, "block device"),
        _ => {
            return Err(io::Error::other(format!(
                "{kind} is an invalid volume type"
            )));
        }
    };
    if kind == "DirectoryOrCreate" && !path.exists() {
        files::make_dirs(path, 0o755)?;
    } else if kind == "FileOrCreate" && !path.exists() {
        fs::File::options()
            .append(true)
            .create(true)
            .mode(0o644)
            .open(path)
            .map_err(files::at(path))?;
    }
    match fs::metadata(path) {
        Ok(found) if is(&found.file_type()) => Ok(()),
        _ => Err(io::Error::other(format!(
            "hostPath type check failed: {} is not a {noun}",
            path.display()
        ))),
    }
}
