//! What a node has on its machine outside its data folder: whose it is, and removing it without crossing a mount.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::mount::{UnmountFlags, unmount};

use crate::cluster::Cluster;
use crate::layout::{LASTING_LOGS, Layout};
use crate::parts;
use crate::sandbox::cgroups;
use crate::tools::Tools;

pub const RUN: &str = "/run/plimsoll";
const AGENT: &str = "/var/lib/kubelet";
/// In the agent's folder. It names the data folder whose node ran here last, and so owns the pods and their volumes.
const OWNER: &str = "plimsoll-data-dir";
const PODS_DATA: [&str; 5] = ["/var/lib/plimsoll-volumes", "/var/log/pods", "/var/log/containers", LASTING_LOGS, AGENT];
/// Folders of ours that an operator may give a disk of their own. Any other mount is someone else's.
const OWN_DISKS: [&str; 3] = ["etcd", "containerd", "pods"];

pub fn owner() -> Option<PathBuf> {
    fs::read_link(Path::new(AGENT).join(OWNER)).ok()
}

pub fn is_owner(layout: &Layout) -> bool {
    owner().is_some_and(|owner| layout.root().canonicalize().is_ok_and(|own| own == owner))
}

pub fn claim(cluster: &Cluster) -> Result<()> {
    for path in [LASTING_LOGS, RUN, AGENT] {
        fs::create_dir_all(path).with_context(|| format!("cannot create {path}"))?;
    }
    if is_owner(&cluster.layout) {
        return Ok(());
    }
    let has_pods = fs::read_dir(cluster.containerd_state()).is_ok_and(|mut entries| entries.next().is_some());
    if let Some(other) = owner().filter(|other| other.exists()) {
        ensure!(!has_pods, "the node in {0} may have pods here: `plimsoll down --data-dir {0}` first", other.display());
    }
    let link = Path::new(AGENT).join(OWNER);
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(cluster.layout.root().canonicalize()?, &link)
        .with_context(|| format!("cannot create {}", link.display()))
}

/// Once the pods have ended.
pub fn remove(cluster: &Cluster) -> Result<()> {
    crate::host::network::remove(cluster);
    unmount_below(&[AGENT, cluster.containerd_state()].map(Path::new))?;
    remove_cgroups()?;
    ["containerd", "addresses"].iter().try_for_each(|name| empty(&Path::new(RUN).join(name), &[]))
}

pub fn purge() -> Result<()> {
    PODS_DATA.iter().try_for_each(|path| empty(path.as_ref(), &[OWNER]))?;
    Ok(fs::remove_file(Path::new(AGENT).join(OWNER))?)
}

/// Removes all that is in a folder but `kept`, and what is mounted there.
pub fn empty(folder: &Path, kept: &[&str]) -> Result<()> {
    let Ok(folder) = folder.canonicalize() else { return Ok(()) };
    let mut mounts = mount_points(&fs::read("/proc/self/mountinfo")?);
    mounts.retain(|point| point.starts_with(&folder));
    empty_around(&folder, kept, &mounts, &OWN_DISKS.map(|name| folder.join(name)))
}

fn empty_around(folder: &Path, kept: &[&str], mounts: &[PathBuf], own: &[PathBuf]) -> Result<()> {
    for entry in fs::read_dir(folder)?.flatten().filter(|entry| !kept.iter().any(|name| entry.file_name() == *name)) {
        let path = entry.path();
        if mounts.contains(&path) && !own.contains(&path) {
            super::say(format!("Leaving {}, where something is mounted.", path.display()));
        } else if mounts.iter().any(|point| point.starts_with(&path)) {
            empty_around(&path, &["lost+found"], mounts, own)?;
        } else {
            let removed = if entry.file_type()?.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}

/// Those of pods' volumes and root file systems. The folders themselves stay mounted, and so do disks right below them.
fn unmount_below(folders: &[&Path]) -> Result<()> {
    let folders: Vec<_> = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let below = || {
        let points = mount_points(&fs::read("/proc/self/mountinfo")?).into_iter();
        let is_deep =
            |point: &PathBuf| folders.iter().any(|it| point.strip_prefix(it).is_ok_and(|rest| rest.iter().count() > 1));
        anyhow::Ok(points.rev().filter(is_deep).collect::<Vec<_>>())
    };
    // Unmounting one may take others with it, or uncover them.
    for _ in 0..10 {
        for point in below()? {
            let _ = unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
    below()?.first().map_or(Ok(()), |point| Err(anyhow::anyhow!("cannot unmount {}", point.display())))
}

fn mount_points(mountinfo: &[u8]) -> Vec<PathBuf> {
    let unescape = |field: &[u8]| {
        // A backslash starts three octal digits.
        let mut parts = field.split(|&byte| byte == b'\\');
        let mut path = parts.next().unwrap_or_default().to_vec();
        for (code, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
            path.push(code.iter().fold(0u8, |sum, digit| sum.wrapping_mul(8) | digit & 7));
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

fn remove_cgroups() -> Result<()> {
    if parts::node::has_systemd() {
        // It fails if there is none.
        let _ = Tools::find(&["systemctl"], &[])?.run("systemctl", "stop kubepods.slice", "");
    }
    let names = ["kubepods", "kubepods.slice"];
    let groups =
        cgroups::hierarchies()?.into_iter().flat_map(|hierarchy| names.map(|name| hierarchy.mount_point.join(name)));
    groups.filter(|group| group.exists()).try_for_each(|group| cgroups::remove(&group))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let points =
            super::mount_points(b"1 0 0:1 / /a\\040b/c\\134040 rw - tmpfs x rw\n2 1 0:1 / /d rw - tmpfs x rw\n");
        assert_eq!(points, ["/a b/c\\040", "/d"].map(std::path::PathBuf::from));
    }
}
