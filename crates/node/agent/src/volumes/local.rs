//! A `local` volume: a folder of the host, bound into the pod's folder where kubelet binds it.

use std::{
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, StatVfsMountFlags, statvfs},
    mount::{MountFlags, OpenTreeFlags, mount_bind, mount_remount, open_tree},
};

use super::{mounts, ownership::Ownership};
use crate::files;

/// kubelet's folder name for the kind.
pub const KIND: &str = "kubernetes.io~local-volume";
/// Where, below its root, kubelet mounts the volumes that are devices.
const DEVICES: &str = "plugins/kubernetes.io/local-volume/mounts";

pub fn point(pod_folder: &Path, name: &str) -> PathBuf {
    pod_folder.join("volumes").join(KIND).join(name)
}

pub fn is_device(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.file_type().is_block_device())
}

/// Whether kubelet mounted a device for one of the pod's local volumes.
pub fn has_device(pod_folder: &Path) -> bool {
    let root = pod_folder.ancestors().nth(2).unwrap_or(pod_folder);
    files::names(&point(pod_folder, ""))
        .iter()
        .any(|name| root.join(DEVICES).join(name).exists())
}

/// Binds `folder` at `point`, unless that is done.
pub fn bind(
    folder: &Path,
    point: &Path,
    options: &[String],
    read_only: bool,
    ownership: Option<Ownership>,
) -> io::Result<()> {
    let points = mounts::points()?;
    if !points.iter().any(|mounted| mounted == point) {
        if !fs::metadata(folder).map_err(files::at(folder))?.is_dir() {
            return Err(io::Error::other(format!(
                "{} is not a directory",
                folder.display()
            )));
        }
        // Files don't change hands under another pod.
        let tail = Path::new(KIND).join(point.file_name().unwrap_or_default());
        if let Some(ownership) =
            ownership.filter(|_| !points.iter().any(|other| other.ends_with(&tail)))
        {
            // This comes first, so that a mount proves it done. The clone hides what is mounted
            // inside, as the bind will.
            ownership.apply(&open_tree(
                CWD,
                folder,
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
            )?)?;
        }
        files::make_dirs(point, 0o750)?;
        mount_bind(folder, point).map_err(|error| files::at(folder)(error.into()))?;
    }
    let mut flags: MountFlags = options.iter().map(|option| flag(option, folder)).collect();
    flags.set(
        MountFlags::RDONLY,
        read_only || flags.contains(MountFlags::RDONLY),
    );
    if !flags.is_empty() {
        // A remount lifts each restriction that it doesn't repeat.
        let had = statvfs(point)?.f_flag;
        let restrictions = [
            (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
            (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
            (StatVfsMountFlags::NODEV, MountFlags::NODEV),
            (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
        ];
        flags.extend(
            restrictions
                .into_iter()
                .filter(|(shown, _)| had.contains(*shown))
                .map(|(_, flag)| flag),
        );
        mount_remount(point, flags | MountFlags::BIND, "")?;
    }
    Ok(())
}

fn flag(option: &str, folder: &Path) -> MountFlags {
    match option {
        "ro" => MountFlags::RDONLY,
        "nosuid" => MountFlags::NOSUID,
        "nodev" => MountFlags::NODEV,
        "noexec" => MountFlags::NOEXEC,
        "nosymfollow" => MountFlags::NOSYMFOLLOW,
        "noatime" => MountFlags::NOATIME,
        "nodiratime" => MountFlags::NODIRATIME,
        "relatime" => MountFlags::RELATIME,
        "strictatime" => MountFlags::STRICTATIME,
        _ => {
            tracing::warn!(
                "the mount option {option:?} has no effect on the folder {}",
                folder.display()
            );
            MountFlags::empty()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_volume_is_kubelets_alone_only_if_it_is_a_device() {
        let root = tempfile::tempdir().unwrap();
        let pod = root.path().join("pods/uid");
        fs::create_dir_all(point(&pod, "disk")).unwrap();
        assert_eq!(mounts::foreign_kinds(&pod), [""; 0]);
        fs::create_dir_all(root.path().join(DEVICES).join("disk")).unwrap();
        assert_eq!(
            mounts::foreign_kinds(&pod),
            ["kubernetes.io~local-volume device"]
        );
    }
}
