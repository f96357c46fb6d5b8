//! Erases the files of projections before they are unmounted.
//!
//! Unmounting alone doesn't always free them. If a container has a Secret inside a hostPath with
//! `Bidirectional` propagation, the Secret's mount spreads to the node's folder, and stays there.

use std::{fs, io, path::Path};

use plimsoll_base::{files, mountinfo};

use super::{atomic_writer::is_reserved, tree};

/// The name of a subPath's copy within its tmpfs.
pub const COPY: &str = "copy";

/// Erases each version of a projection's content. A failure must not keep the pod, so it is logged.
pub fn volume(dir: &Path) {
    let mut versions = files::names(dir);
    versions.retain(|name| is_reserved(name.as_ref()));
    report(dir, remove_each(dir, &versions));
}

/// Erases the copies that are mounted at or below `dir`, which belongs to a projection's subPaths.
pub fn copies(dir: &Path) {
    if dir.exists() {
        report(dir, erase_copies(dir));
    }
}

fn erase_copies(dir: &Path) -> io::Result<()> {
    let mut mounts = mountinfo::read()?;
    mounts.retain(|mount| mount.mount_point.starts_with(dir));
    for mount in &mounts {
        let path = &mount.mount_point;
        let is_copy = mount.fs_type == "tmpfs" && mount.root == Path::new("/").join(COPY);
        // What a privileged container has mounted on top is not ours to erase.
        let layers = mounts.iter().filter(|other| other.mount_point == *path);
        if !is_copy || layers.count() > 1 {
            continue;
        }
        if path.is_dir() {
            remove_each(path, &files::names(path))?;
        } else {
            fs::write(path, "")?;
        }
    }
    Ok(())
}

fn remove_each(dir: &Path, names: &[String]) -> io::Result<()> {
    names
        .iter()
        .try_for_each(|name| tree::remove(&dir.join(name)))
}

fn report(dir: &Path, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("can't erase the files in {}: {error}", dir.display());
    }
}
