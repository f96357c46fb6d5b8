//! `local`: a PersistentVolume that is a directory of the host. It is bind-mounted into the pod's
//! directory, where kubelet mounts it too.

use std::{
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_node_pod::PodExt;
use rustix::{
    fs::{CWD, StatVfsMountFlags, statvfs},
    mount::{MountFlags, OpenTreeFlags, mount_bind, mount_remount, open_tree},
};

use crate::{
    claims::UnsupportedVolume,
    fs::{locked_bind, mounts, ownership::Ownership},
    layout,
    plugin::{MountRequest, VolumePlugin},
};

/// The options that a runtime would drop from a plain bind mount.
const LOCKED: MountFlags = MountFlags::NOSUID
    .union(MountFlags::NODEV)
    .union(MountFlags::NOEXEC);

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error("{0} is not a directory")]
    NotADirectory(PathBuf),
    #[error(transparent)]
    Unsupported(UnsupportedVolume),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A `local` PersistentVolume, as one pod uses it.
#[derive(Clone)]
pub struct LocalVolume {
    /// The PersistentVolume's name.
    pub name: String,
    pub path: PathBuf,
    pub mount_options: Vec<String>,
    pub read_only: bool,
}

pub struct LocalPlugin;

impl VolumePlugin for LocalPlugin {
    type Source = LocalVolume;
    type Error = LocalError;

    async fn set_up(
        &self,
        source: &LocalVolume,
        request: MountRequest<'_>,
    ) -> Result<(), LocalError> {
        let ownership = Ownership::of(request.pod.spec()).filter(|_| !source.read_only);
        let volume = source.clone();
        let mount_point = request.path;
        blocking(move || {
            volume.refuse_block_device()?;
            volume.bind(&mount_point, ownership)?;
            Ok(volume.apply_mount_options(&mount_point)?)
        })
        .await
    }

    /// Only the bind mounts and their empty mount points go. The data stays.
    async fn tear_down(&self, pod_dir: &Path) -> io::Result<()> {
        mounts::remove_async(vec![layout::plugin_dir(pod_dir, layout::LOCAL_VOLUME)]).await
    }
}

impl LocalVolume {
    fn refuse_block_device(&self) -> Result<(), LocalError> {
        if fs::metadata(&self.path).is_ok_and(|metadata| metadata.file_type().is_block_device()) {
            return Err(LocalError::Unsupported(UnsupportedVolume {
                name: self.name.clone(),
                feature: "a device as its local.path".into(),
            }));
        }
        Ok(())
    }

    /// Bind-mounts the volume at `mount_point`, unless it is mounted there already.
    fn bind(&self, mount_point: &Path, ownership: Option<Ownership>) -> Result<(), LocalError> {
        let mounted = mounts::mount_points()?;
        if mounted.iter().any(|point| point == mount_point) {
            return Ok(());
        }
        let path = &self.path;
        if !fs::metadata(path).map_err(files::at(path))?.is_dir() {
            return Err(LocalError::NotADirectory(path.clone()));
        }
        // The files' group must not change under another pod that is using them.
        let suffix = Path::new(layout::LOCAL_VOLUME).join(&self.name);
        let is_in_use = mounted.iter().any(|point| point.ends_with(&suffix));
        if let Some(ownership) = ownership.filter(|_| !is_in_use) {
            // This comes before the mount, so that an existing mount proves that it was done. The
            // clone hides whatever is mounted inside the directory, as the bind mount will.
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            let clone = open_tree(CWD, path, flags).map_err(io::Error::from)?;
            ownership.apply(&clone)?;
        }
        files::make_dirs(mount_point, 0o750)?;
        let options = self
            .mount_options
            .iter()
            .filter_map(|option| mount_flag(option));
        let flags: MountFlags = options.collect();
        let mounted = if flags.intersects(LOCKED) {
            // A runtime fails on a locked `ro` if it is asked for a mount that is writable.
            let flags = (flags | restrictions(path)?).difference(MountFlags::RDONLY);
            locked_bind::mount(path, mount_point, flags)
        } else {
            mount_bind(path, mount_point).map_err(Into::into)
        };
        mounted.map_err(files::at(path))?;
        Ok(())
    }

    /// A bind mount ignores options when it is made, so they are set by a remount.
    fn apply_mount_options(&self, mount_point: &Path) -> io::Result<()> {
        let mut flags = MountFlags::empty();
        for option in &self.mount_options {
            match mount_flag(option) {
                Some(MountFlags::NOSYMFOLLOW) => {
                    tracing::warn!("runc 1.2 and later drop the mount option \"nosymfollow\"");
                    flags |= MountFlags::NOSYMFOLLOW;
                }
                Some(flag) => flags |= flag,
                None => tracing::warn!(
                    "the mount option {option:?} has no effect on the folder {}",
                    self.path.display()
                ),
            }
        }
        if self.read_only {
            flags |= MountFlags::RDONLY;
        }
        if flags.is_empty() {
            return Ok(());
        }
        // The folder may have been removed since it was mounted.
        flags |=
            restrictions(mount_point)? | restrictions(&self.path).unwrap_or(MountFlags::empty());
        Ok(mount_remount(mount_point, flags | MountFlags::BIND, "")?)
    }
}

/// The restrictions of the mount that `path` is on. A remount lifts each one that it doesn't repeat.
fn restrictions(path: &Path) -> io::Result<MountFlags> {
    let current = statvfs(path)?.f_flag;
    let all = [
        (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let present = all
        .into_iter()
        .filter(|(restriction, _)| current.contains(*restriction));
    Ok(present.map(|(_, flag)| flag).collect())
}

/// Returns `None` for an option that a bind mount can't have.
fn mount_flag(option: &str) -> Option<MountFlags> {
    Some(match option {
        "ro" => MountFlags::RDONLY,
        "nosuid" => MountFlags::NOSUID,
        "nodev" => MountFlags::NODEV,
        "noexec" => MountFlags::NOEXEC,
        "nosymfollow" => MountFlags::NOSYMFOLLOW,
        "noatime" => MountFlags::NOATIME,
        "nodiratime" => MountFlags::NODIRATIME,
        "relatime" => MountFlags::RELATIME,
        "strictatime" => MountFlags::STRICTATIME,
        _ => return None,
    })
}
