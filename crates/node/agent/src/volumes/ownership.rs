//! Giving a volume's files to a pod's `fsGroup`. Each is opened first and changed after, so no link
//! leads elsewhere.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::chown},
};

use k8s_openapi::api::core::v1::PodSpec;
use rustix::{
    fs::{FileType, Mode, OFlags, fstat, openat},
    io::Errno,
};

use super::sub_path::by_number;
use crate::files;

/// Each level takes stack and two file descriptors.
const DEEPEST: usize = 512;

#[derive(Clone, Copy)]
pub struct Ownership {
    group: u32,
    /// Whether a top folder that is right vouches for all below it.
    trust_top: bool,
}

impl Ownership {
    pub fn of(spec: &PodSpec) -> Option<Self> {
        let security = spec.security_context.as_ref()?;
        let trust_top = security.fs_group_change_policy.as_deref() == Some("OnRootMismatch");
        Some(Self {
            group: security.fs_group? as u32,
            trust_top,
        })
    }

    pub fn apply(self, top: &OwnedFd) -> io::Result<()> {
        self.walk(top, 0)
    }

    fn walk(self, file: &OwnedFd, depth: usize) -> io::Result<()> {
        let (found, path) = (fstat(file)?, by_number(file));
        let kind = FileType::from_raw_mode(found.st_mode);
        let wanted = if kind.is_dir() { 0o2770 } else { 0o660 };
        let is_right = found.st_gid == self.group && found.st_mode & wanted == wanted;
        if kind.is_symlink() || (is_right && self.trust_top && depth == 0) {
            return Ok(());
        }
        if kind.is_dir() {
            if depth > DEEPEST {
                return Err(io::Error::other(format!(
                    "can't apply fsGroup to folders nested over {DEEPEST} deep"
                )));
            }
            for entry in fs::read_dir(&path)? {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                match openat(file, entry?.file_name(), flags, Mode::empty()) {
                    Err(Errno::NOENT) => {}
                    inner => self.walk(&inner?, depth.saturating_add(1))?,
                }
            }
        }
        // A folder comes after its content, so that a walk that was cut short leaves the top one
        // wrong.
        if !is_right {
            let mode = found.st_mode & 0o7777 | wanted;
            // The pod may well do without the file, and a file system may not know owners at all.
            if let Err(error) =
                chown(&path, None, Some(self.group)).and_then(|()| files::set_mode(&path, mode))
            {
                tracing::warn!(
                    "can't give a file of a volume to the fsGroup {}: {}",
                    self.group,
                    error.kind()
                );
            }
        }
        Ok(())
    }
}
