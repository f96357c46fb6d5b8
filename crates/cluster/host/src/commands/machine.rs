//! What a node keeps on its machine outside the data folder: which node owns it, and how it is
//! removed.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::mount::{UnmountFlags, unmount};

use crate::config::{FolderLayout, HostConfig, LASTING_LOGS, LOOPBACK, NODE_HEALTH_PORT, Tools};
use crate::network;
use crate::util::{cgroups, has_systemd, print_message, removal};

const RUN: &str = "/run/plimsoll";
/// The node agent's root folder.
const AGENT: &str = "/var/lib/kubelet";
/// A link in the agent's folder. It points to the data folder whose node ran here last, and which
/// therefore owns the pods and their volumes.
const OWNER: &str = "plimsoll-data-dir";
pub const VOLUMES: &str = "/var/lib/plimsoll-volumes";
/// The folders that a purge empties.
pub const PODS_DATA: [&str; 5] = [
    VOLUMES,
    "/var/log/pods",
    "/var/log/containers",
    LASTING_LOGS,
    AGENT,
];
const AGENT_PORTS: [u16; 2] = [NODE_HEALTH_PORT, 10250];

/// The data folder that owns the machine's pods.
pub fn owner() -> Option<PathBuf> {
    fs::read_link(Path::new(AGENT).join(OWNER)).ok()
}

pub fn is_owner(layout: &FolderLayout) -> bool {
    owner().is_some_and(|owner| layout.root().canonicalize().is_ok_and(|own| own == owner))
}

/// Makes this node the owner, unless another data folder's node may still have pods here.
pub fn claim(config: &HostConfig) -> Result<()> {
    for path in [LASTING_LOGS, RUN, AGENT] {
        fs::create_dir_all(path).with_context(|| format!("cannot create {path}"))?;
    }
    if is_owner(&config.layout) {
        return Ok(());
    }
    let has_pods =
        fs::read_dir(config.containerd_state()).is_ok_and(|mut entries| entries.next().is_some());
    if let Some(other) = owner().filter(|other| other.exists()) {
        ensure!(
            !has_pods,
            "the node in {0} may have pods here: `plimsoll down --data-dir {0}` first",
            other.display()
        );
    }
    let link = Path::new(AGENT).join(OWNER);
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(config.layout.root().canonicalize()?, &link)
        .with_context(|| format!("cannot create {}", link.display()))
}

/// Whether any node agent runs on this machine. Call it only while ours is stopped.
pub fn is_agent_running() -> bool {
    let connect =
        |port| TcpStream::connect_timeout(&(LOOPBACK, port).into(), Duration::from_secs(1));
    AGENT_PORTS.into_iter().any(|port| connect(port).is_ok())
}

/// Removes the node's network, mounts, cgroups and runtime state. The pods must have ended.
pub async fn clean_up(config: &HostConfig) -> Result<()> {
    network::setup::remove(config).await;
    unmount_below(&[AGENT, config.containerd_state()].map(Path::new))?;
    remove_cgroups().await?;
    for name in ["containerd", "addresses"] {
        empty(&Path::new(RUN).join(name), &[], &[])?;
    }
    Ok(())
}

/// Deletes the pods' volumes and logs, and gives up ownership.
pub fn purge() -> Result<()> {
    for path in PODS_DATA {
        // An operator may give the agent's `pods` a disk of its own. Any other mount is someone
        // else's.
        let own_disks: &[&str] = if path == AGENT { &["pods"] } else { &[] };
        empty(path.as_ref(), &[OWNER, "lost+found"], own_disks)?;
    }
    Ok(fs::remove_file(Path::new(AGENT).join(OWNER))?)
}

/// As [`removal::empty`], and tells the user about each mount that it leaves.
pub fn empty(folder: &Path, kept: &[&str], own_disks: &[&str]) -> Result<()> {
    for point in removal::empty(folder, kept, own_disks)? {
        print_message(format!(
            "Leaving {}, where something is mounted.",
            point.display()
        ));
    }
    Ok(())
}

/// Unmounts pods' volumes and root file systems. Mounts at the folders themselves or directly below
/// them are disks, and stay.
fn unmount_below(folders: &[&Path]) -> Result<()> {
    let folders: Vec<_> = folders
        .iter()
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    let is_deep = |point: &PathBuf| {
        let mut relative = folders
            .iter()
            .filter_map(|folder| point.strip_prefix(folder).ok());
        relative.any(|path| path.iter().count() > 1)
    };
    let latest_first = || -> Result<Vec<_>> {
        Ok(removal::mount_points()?
            .into_iter()
            .rev()
            .filter(is_deep)
            .collect())
    };
    // Unmounting one may take others with it or uncover them, so it takes several passes.
    for _ in 0..10 {
        for point in latest_first()? {
            let _ = unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
    if let Some(point) = latest_first()?.first() {
        bail!("cannot unmount {}", point.display());
    }
    Ok(())
}

async fn remove_cgroups() -> Result<()> {
    if has_systemd() {
        let tools = Tools::find(&["systemctl"], &[])?;
        // This fails if there is no such slice, which is fine.
        let _ = tools.run("systemctl", "stop kubepods.slice", "").await;
    }
    for hierarchy in cgroups::hierarchies()? {
        for name in ["kubepods", "kubepods.slice"] {
            let group = hierarchy.mount_point.join(name);
            if group.exists() {
                cgroups::remove(&group)?;
            }
        }
    }
    Ok(())
}
