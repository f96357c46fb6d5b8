//! Emptying a folder without deleting anything on another file system that is mounted in it.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plimsoll_base::mountinfo;

/// Removes everything in `folder` except the entries named in `kept` and mount points. Returns the
/// mount points that it left.
///
/// `own_disks` names subfolders that are emptied even if they are mount points.
pub fn empty(folder: &Path, kept: &[&str], own_disks: &[&str]) -> Result<Vec<PathBuf>> {
    let Ok(folder) = folder.canonicalize() else {
        return Ok(vec![]);
    };
    let mut mounts = mount_points()?;
    mounts.retain(|point| point.starts_with(&folder));
    let own: Vec<_> = own_disks.iter().map(|name| folder.join(name)).collect();
    empty_around(&folder, kept, &mounts, &own)
}

fn empty_around(
    folder: &Path,
    kept: &[&str],
    mounts: &[PathBuf],
    own_disks: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let mut left = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        if kept.iter().any(|name| entry.file_name() == *name) {
            continue;
        }
        let path = entry.path();
        if mounts.contains(&path) && !own_disks.contains(&path) {
            left.push(path);
        } else if mounts.iter().any(|point| point.starts_with(&path)) {
            left.extend(empty_around(&path, &["lost+found"], mounts, own_disks)?);
        } else {
            let removed = if entry.file_type()?.is_dir() {
                fs::remove_dir_all(&path)
            } else {
                fs::remove_file(&path)
            };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(left)
}

/// All mount points, in the order in which they were mounted.
pub(crate) fn mount_points() -> Result<Vec<PathBuf>> {
    let mounts = mountinfo::read()?;
    Ok(mounts.into_iter().map(|mount| mount.mount_point).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let table = b"1 0 0:1 / /a\\040b/c\\134040 rw - tmpfs x rw\n\
                      2 1 0:1 / /d rw - tmpfs x rw\n";
        let points: Vec<_> = mountinfo::parse(table)
            .into_iter()
            .map(|mount| mount.mount_point)
            .collect();
        assert_eq!(points, ["/a b/c\\040", "/d"].map(PathBuf::from));
    }
}
