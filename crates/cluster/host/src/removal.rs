//! Emptying a folder without crossing a mount.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Removes all that is in a folder but `kept` and what is mounted there, and returns those mount
/// points. `own_disks` names the folders in it that are emptied even if they are mounts.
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
    own: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let mut left = Vec::new();
    for entry in fs::read_dir(folder)?
        .flatten()
        .filter(|entry| !kept.iter().any(|name| entry.file_name() == *name))
    {
        let path = entry.path();
        if mounts.contains(&path) && !own.contains(&path) {
            left.push(path);
        } else if mounts.iter().any(|point| point.starts_with(&path)) {
            left.extend(empty_around(&path, &["lost+found"], mounts, own)?);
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

/// In the order in which they were mounted.
pub fn mount_points() -> Result<Vec<PathBuf>> {
    Ok(parse_mount_points(&fs::read("/proc/self/mountinfo")?))
}

fn parse_mount_points(mountinfo: &[u8]) -> Vec<PathBuf> {
    let unescape = |field: &[u8]| {
        // A backslash starts three octal digits.
        let mut parts = field.split(|&byte| byte == b'\\');
        let mut path = parts.next().unwrap_or_default().to_vec();
        for (code, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
            path.push(
                code.iter()
                    .fold(0u8, |sum, digit| sum.wrapping_mul(8) | digit & 7),
            );
            path.extend(rest);
        }
        PathBuf::from(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(path))
    };
    mountinfo
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4))
        .map(unescape)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let points = super::parse_mount_points(
            b"1 0 0:1 / /a\\040b/c\\134040 rw - tmpfs x rw\n2 1 0:1 / /d rw - tmpfs x rw\n",
        );
        assert_eq!(points, ["/a b/c\\040", "/d"].map(std::path::PathBuf::from));
    }
}
