//! What a node has on its machine outside its data folder: whose it is, and removing it.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::mount::{UnmountFlags, unmount};

use crate::cgroups;
use crate::cluster::{Cluster, LOOPBACK};
use crate::layout::{LASTING_LOGS, Layout};
use crate::tools::Tools;
use crate::{parts, removal};

pub const RUN: &str = "/run/plimsoll";
const AGENT: &str = "/var/lib/kubelet";
/// In the agent's folder. It names the data folder whose node ran here last, and so owns the pods
/// and their volumes.
const OWNER: &str = "plimsoll-data-dir";
pub const VOLUMES: &str = "/var/lib/plimsoll-volumes";
pub const PODS_DATA: [&str; 5] = [
    VOLUMES,
    "/var/log/pods",
    "/var/log/containers",
    LASTING_LOGS,
    AGENT,
];
const AGENT_PORTS: [u16; 2] = [10248, 10250];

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
    let has_pods =
        fs::read_dir(cluster.containerd_state()).is_ok_and(|mut entries| entries.next().is_some());
    if let Some(other) = owner().filter(|other| other.exists()) {
        ensure!(
            !has_pods,
            "the node in {0} may have pods here: `plimsoll down --data-dir {0}` first",
            other.display()
        );
    }
    let link = Path::new(AGENT).join(OWNER);
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(cluster.layout.root().canonicalize()?, &link)
        .with_context(|| format!("cannot create {}", link.display()))
}

/// Whether some node agent runs on this machine. Ask while ours is stopped.
pub fn is_agent_running() -> bool {
    let connect =
        |port| TcpStream::connect_timeout(&(LOOPBACK, port).into(), Duration::from_secs(1));
    AGENT_PORTS.into_iter().any(|port| connect(port).is_ok())
}

/// Once the pods have ended.
pub async fn remove(cluster: &Cluster) -> Result<()> {
    crate::host::network::remove(cluster).await;
    unmount_below(&[AGENT, cluster.containerd_state()].map(Path::new))?;
    remove_cgroups().await?;
    ["containerd", "addresses"]
        .iter()
        .try_for_each(|name| empty(&Path::new(RUN).join(name), &[], &[]))
}

pub fn purge() -> Result<()> {
    for path in PODS_DATA {
        // An operator may give the agent's `pods` a disk of its own. Any other mount is someone
        // else's.
        empty(
            path.as_ref(),
            &[OWNER, "lost+found"],
            if path == AGENT { &["pods"] } else { &[] },
        )?;
    }
    Ok(fs::remove_file(Path::new(AGENT).join(OWNER))?)
}

/// Removes all that is in a folder but `kept`, and says which mounts it leaves.
pub fn empty(folder: &Path, kept: &[&str], own_disks: &[&str]) -> Result<()> {
    for point in removal::empty(folder, kept, own_disks)? {
        super::say(format!(
            "Leaving {}, where something is mounted.",
            point.display()
        ));
    }
    Ok(())
}

/// Those of pods' volumes and root file systems. The folders themselves stay mounted, and so do
/// disks right below them.
fn unmount_below(folders: &[&Path]) -> Result<()> {
    let folders: Vec<_> = folders
        .iter()
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    let below = || {
        let points = removal::mount_points()?.into_iter();
        let is_deep = |point: &PathBuf| {
            folders.iter().any(|it| {
                point
                    .strip_prefix(it)
                    .is_ok_and(|rest| rest.iter().count() > 1)
            })
        };
        anyhow::Ok(points.rev().filter(is_deep).collect::<Vec<_>>())
    };
    // Unmounting one may take others with it, or uncover them.
    for _ in 0..10 {
        for point in below()? {
            let _ = unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
    below()?.first().map_or(Ok(()), |point| {
        Err(anyhow::anyhow!("cannot unmount {}", point.display()))
    })
}

async fn remove_cgroups() -> Result<()> {
    if parts::node::has_systemd() {
        // It fails if there is none.
        let _ = Tools::find(&["systemctl"], &[])?
            .run("systemctl", "stop kubepods.slice", "")
            .await;
    }
    let names = ["kubepods", "kubepods.slice"];
    let groups = cgroups::hierarchies()?
        .into_iter()
        .flat_map(|hierarchy| names.map(|name| hierarchy.mount_point.join(name)));
    groups
        .filter(|group| group.exists())
        .try_for_each(|group| cgroups::remove(&group))
}
