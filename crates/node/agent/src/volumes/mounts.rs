//! The mount table, and removing folders without ever crossing a mount.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use rustix::mount::{
    MountPropagationFlags, UnmountFlags, mount_bind_recursive, mount_change, unmount,
};

use super::{KINDS, local, persistent, tree};
use crate::files;

/// More mounts than this on top of each other mean that something keeps mounting.
const ROUNDS: usize = 32;

struct Mount {
    point: PathBuf,
    shared: bool,
}

fn table() -> io::Result<Vec<Mount>> {
    Ok(parse(&fs::read("/proc/self/mountinfo")?))
}

pub fn points() -> io::Result<Vec<PathBuf>> {
    Ok(table()?.into_iter().map(|mount| mount.point).collect())
}

fn parse(text: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').skip(4);
        let point = unescape(fields.next()?);
        Some(Mount {
            point,
            shared: fields
                .take_while(|field| *field != b"-")
                .any(|tag| tag.starts_with(b"shared:")),
        })
    };
    text.split(|byte| *byte == b'\n')
        .filter_map(mount)
        .collect()
}

/// The kernel writes spaces, tabs, line ends and backslashes as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Makes mounts below `root` propagate, which the runtime and Bidirectional mounts need.
pub fn share(root: &Path) -> io::Result<()> {
    let holder = table()?
        .into_iter()
        .filter(|mount| root.starts_with(&mount.point));
    if holder
        .max_by_key(|mount| mount.point.as_os_str().len())
        .is_some_and(|mount| mount.shared)
    {
        return Ok(());
    }
    mount_bind_recursive(root, root)?;
    Ok(mount_change(
        root,
        MountPropagationFlags::SHARED | MountPropagationFlags::REC,
    )?)
}

/// The kinds of volume in a pod's folder that only kubelet can take down.
pub fn foreign_kinds(pod_folder: &Path) -> Vec<String> {
    let used = |parent: PathBuf| {
        files::names(&parent)
            .into_iter()
            .filter(move |kind| !files::names(&parent.join(kind)).is_empty())
    };
    let kinds = used(pod_folder.join("volumes")).chain(used(pod_folder.join("volumeDevices")));
    let device = local::has_device(pod_folder).then(|| format!("{} device", local::KIND));
    kinds
        .filter(|kind| !KINDS.contains(&kind.as_str()))
        .chain(device)
        .collect()
}

/// Unmounts and removes a pod's volumes, of the kinds that we have.
pub fn remove_volumes(pod_folder: &Path) -> io::Result<()> {
    let volumes = KINDS.map(|kind| pod_folder.join("volumes").join(kind));
    remove(
        &[
            &volumes[..],
            &["volume-subpaths", persistent::NOTES].map(|name| pod_folder.join(name)),
        ]
        .concat(),
    )
}

/// Unmounts all that is in `folders`, and only then removes them.
pub fn remove(folders: &[PathBuf]) -> io::Result<()> {
    let folders: Vec<_> = folders
        .iter()
        .filter(|folder| folder.symlink_metadata().is_ok())
        .collect();
    if folders.is_empty() {
        return Ok(());
    }
    for _ in 0..ROUNDS {
        let mut points = points()?;
        points.retain(|point| folders.iter().any(|folder| point.starts_with(folder)));
        if points.is_empty() {
            return folders.iter().try_for_each(|folder| tree::remove(folder));
        }
        points.sort();
        points.dedup_by(|inner, outer| inner.starts_with(outer));
        for point in points {
            detach(&point).map_err(files::at(&point))?;
        }
    }
    Err(io::Error::other(format!(
        "mounts keep appearing in {folders:?}"
    )))
}

/// Takes away the uppermost mount at `point`, with those inside it.
pub fn detach(point: &Path) -> io::Result<()> {
    // Or the unmount would spread through a bound folder to the host's own mounts inside it.
    mount_change(
        point,
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    Ok(unmount(
        point,
        UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_mount_table() {
        let text = b"30 1 8:1 / / rw shared:1 - ext4 /dev/a rw\n31 30 0:9 / /a\\040b\\134c rw - tmpfs shared:x rw\n";
        let mounts: Vec<_> = parse(text)
            .into_iter()
            .map(|mount| (mount.point, mount.shared))
            .collect();
        assert_eq!(mounts, [("/".into(), true), ("/a b\\c".into(), false)]);
    }
}
