//! `hostPath`: a file or directory of the host, which containers mount where it is. Setting it up
//! only checks its type, and creates it if the type says so.

use std::{
    fs::{self, FileType},
    io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::HostPathVolumeSource;
use plimsoll_base::files;
use plimsoll_base::task::blocking;

use crate::plugin::{MountRequest, VolumePlugin};

#[derive(Debug, thiserror::Error)]
pub enum HostPathError {
    #[error("{0} is an invalid volume type")]
    InvalidType(String),
    #[error("hostPath type check failed: {path} is not a {expected}")]
    WrongType {
        path: PathBuf,
        expected: &'static str,
    },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct HostPathPlugin;

impl VolumePlugin for HostPathPlugin {
    type Source = HostPathVolumeSource;
    type Error = HostPathError;

    async fn set_up(
        &self,
        source: &HostPathVolumeSource,
        request: MountRequest<'_>,
    ) -> Result<(), HostPathError> {
        let path = request.path;
        let type_ = source.type_.clone().unwrap_or_default();
        blocking(move || check_type(&path, &type_)).await
    }

    /// A hostPath leaves nothing in the pod's directory, and its content belongs to the host.
    async fn tear_down(&self, _pod_dir: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that `path` is what the `hostPath.type` says, after creating it if the type ends in
/// `OrCreate`. It blocks.
pub fn check_type(path: &Path, type_: &str) -> Result<(), HostPathError> {
    let (matches, expected): (fn(&FileType) -> bool, _) = match type_ {
        "" => return Ok(()),
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "file"),
        "Socket" => (FileType::is_socket, "socket file"),
        "CharDevice" => (FileType::is_char_device, "character device"),
        "BlockDevice" => (FileType::is_block_device, "block device"),
        _ => return Err(HostPathError::InvalidType(type_.into())),
    };
    if type_ == "DirectoryOrCreate" && !path.exists() {
        files::make_dirs(path, 0o755)?;
    } else if type_ == "FileOrCreate" && !path.exists() {
        fs::File::options()
            .append(true)
            .create(true)
            .mode(0o644)
            .open(path)
            .map_err(files::at(path))?;
    }
    match fs::metadata(path) {
        Ok(metadata) if matches(&metadata.file_type()) => Ok(()),
        _ => Err(HostPathError::WrongType {
            path: path.into(),
            expected,
        }),
    }
}
