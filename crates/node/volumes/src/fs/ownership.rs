//! Gives a volume's files to a pod's `fsGroup`. Each file is opened without following links and is
//! then changed through that descriptor, so no symbolic link can lead outside the volume.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::chown},
};

use k8s_openapi::api::core::v1::PodSpec;
use plimsoll_base::files;
use rustix::{
    fs::{FileType, Mode, OFlags, fstat, openat},
    io::Errno,
};

use super::fd_path;

/// Each level of directories takes stack space and two file descriptors.
const MAX_DEPTH: usize = 512;

/// A pod's `fsGroup` and `fsGroupChangePolicy`.
#[derive(Clone, Copy)]
pub struct Ownership {
    group: u32,
    /// Whether nothing is changed if the volume's root directory is already right.
    only_on_root_mismatch: bool,
}

impl Ownership {
    /// Returns `None` if the pod has no `fsGroup`.
    pub fn of(spec: &PodSpec) -> Option<Self> {
        let security = spec.security_context.as_ref()?;
        let policy = security.fs_group_change_policy.as_deref();
        Some(Self {
            group: security.fs_group? as u32,
            only_on_root_mismatch: policy == Some("OnRootMismatch"),
        })
    }

    /// Lets the group read and write everything in the directory `root`.
    pub fn apply(self, root: &OwnedFd) -> io::Result<()> {
        self.apply_at(root, 0)
    }

    fn apply_at(self, file: &OwnedFd, depth: usize) -> io::Result<()> {
        let stat = fstat(file)?;
        let file_type = FileType::from_raw_mode(stat.st_mode);
        let required_bits = if file_type.is_dir() { 0o2770 } else { 0o660 };
        let is_right = stat.st_gid == self.group && stat.st_mode & required_bits == required_bits;
        if file_type.is_symlink() || (is_right && self.only_on_root_mismatch && depth == 0) {
            return Ok(());
        }
        // A directory is changed after its content. A walk that is interrupted thus leaves the root
        // wrong, and `OnRootMismatch` walks again.
        if file_type.is_dir() {
            self.apply_inside(file, depth)?;
        }
        if !is_right {
            self.change(file, stat.st_mode & 0o7777 | required_bits);
        }
        Ok(())
    }

    fn apply_inside(self, dir: &OwnedFd, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            let message = format!("can't apply fsGroup to folders nested over {MAX_DEPTH} deep");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        for entry in fs::read_dir(fd_path(dir))? {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            match openat(dir, entry?.file_name(), flags, Mode::empty()) {
                Err(Errno::NOENT) => {}
                opened => self.apply_at(&opened?, depth.saturating_add(1))?,
            }
        }
        Ok(())
    }

    /// A failure is only logged: the pod may not need the file, and some file systems have no
    /// owners at all.
    fn change(self, file: &OwnedFd, mode: u32) {
        let path = fd_path(file);
        let changed =
            chown(&path, None, Some(self.group)).and_then(|()| files::set_mode(&path, mode));
        if let Err(error) = changed {
            tracing::warn!(
                "can't give a file of a volume to the fsGroup {}: {}",
                self.group,
                error.kind()
            );
        }
    }
}
