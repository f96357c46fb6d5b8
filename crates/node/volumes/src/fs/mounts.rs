//! Unmounts and removes directories, without ever deleting what is mounted inside them.

use std::{
    io,
    path::{Path, PathBuf},
};

use plimsoll_base::{files, mountinfo, task::blocking};
use rustix::mount::{
    MountPropagationFlags, UnmountFlags, mount_bind_recursive, mount_change, unmount,
};

use super::tree;

/// Each round of unmounting takes away one layer of mounts that are on top of each other. More
/// layers than this mean that something keeps mounting.
const MAX_UNMOUNT_ROUNDS: usize = 32;

/// Lists everything that is mounted in the agent's mount namespace.
pub fn mount_points() -> io::Result<Vec<PathBuf>> {
    let mounts = mountinfo::read()?.into_iter();
    Ok(mounts.map(|mount| mount.mount_point).collect())
}

/// Makes `dir` a shared mount, unless it already lies in one.
pub fn make_shared(dir: &Path) -> io::Result<()> {
    let enclosing = mountinfo::read()?
        .into_iter()
        .filter(|mount| dir.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len());
    if enclosing.is_some_and(|mount| mount.is_shared) {
        return Ok(());
    }
    mount_bind_recursive(dir, dir)?;
    mount_change(
        dir,
        MountPropagationFlags::SHARED | MountPropagationFlags::REC,
    )?;
    Ok(())
}

/// Runs [`remove`] on another thread.
pub async fn remove_async(dirs: Vec<PathBuf>) -> io::Result<()> {
    blocking(move || remove(&dirs)).await
}

/// Unmounts everything in `dirs`, and only then removes them. One that is absent is no error.
pub fn remove(dirs: &[PathBuf]) -> io::Result<()> {
    let dirs: Vec<_> = dirs
        .iter()
        .filter(|dir| dir.symlink_metadata().is_ok())
        .collect();
    if dirs.is_empty() {
        return Ok(());
    }
    for _ in 0..MAX_UNMOUNT_ROUNDS {
        let mut points = mount_points()?;
        points.retain(|point| dirs.iter().any(|dir| point.starts_with(dir)));
        if points.is_empty() {
            return dirs.iter().try_for_each(|dir| tree::remove(dir));
        }
        // Detaching a mount takes those inside it along, so only the outermost are kept.
        points.sort();
        points.dedup_by(|inner, outer| inner.starts_with(outer));
        for point in points {
            detach(&point).map_err(files::at(&point))?;
        }
    }
    let message = format!("mounts keep appearing in {dirs:?}");
    Err(io::Error::new(io::ErrorKind::ResourceBusy, message))
}

/// Unmounts the topmost mount at `point`, together with those inside it.
pub fn detach(point: &Path) -> io::Result<()> {
    // If the mount stayed shared, the unmount would propagate through a bind mount to the host's
    // own mounts inside the bound directory.
    mount_change(
        point,
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    Ok(())
}
