//! Creates a provisioned volume's directory, and checks that it is still there. Both block.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use plimsoll_base::files;
use plimsoll_model::local_volumes::FOLDER;

use crate::plugins::host_path::{self, HostPathError};

/// Why a volume of our provisioner can't be used.
#[derive(Debug, thiserror::Error)]
pub enum ProvisionedError {
    #[error(
        "the volume's folder {dir} has been lost from this node. Put it back, or start again with \
         no data by running there: install -d -m 0777 {dir}"
    )]
    Lost { dir: PathBuf },
    #[error(transparent)]
    NotADirectory(#[from] HostPathError),
    #[error("the node has no kubeconfig")]
    NoKubeconfig,
    /// The API server didn't say whether the directory was created before.
    #[error(transparent)]
    Lookup(plimsoll_api::Error),
    #[error("can't record the volume's folder on the Node: {0}")]
    Report(plimsoll_api::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Creates `dir` so that any user in a pod can write to it. Its parent is closed to the host's
/// users.
pub fn create_dir(dir: &Path) -> Result<(), ProvisionedError> {
    files::make_dirs(Path::new(FOLDER), 0o700)?;
    // Mode 0 marks the directory as unfinished, and `check_dir` finishes it, even after a crash.
    // Any other mode was chosen by the volume's user, and is never changed.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o000)
        .create(dir)
        .map_err(files::at(dir))?;
    check_dir(dir)?;
    // Without this, a power cut could lose the directory after its creation has been recorded.
    Ok(fs::File::open(FOLDER)?.sync_all()?)
}

/// Fails if `dir`, which was created earlier, is no longer there.
pub fn check_dir(dir: &Path) -> Result<(), ProvisionedError> {
    if !fs::exists(dir).map_err(files::at(dir))? {
        return Err(ProvisionedError::Lost { dir: dir.into() });
    }
    files::set_mode(Path::new(FOLDER), 0o700)?;
    let is_unfinished = fs::metadata(dir)?.mode() & 0o777 == 0;
    if is_unfinished {
        files::set_mode(dir, 0o777)?;
    }
    Ok(host_path::check_type(dir, "Directory")?)
}
