//! `plimsoll down`: leaving etcd, ending the pods, and removing what the node made. It can be repeated.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use plimsoll_cri::Runtime;
use plimsoll_cri::v1::{Id, ListContainersRequest, ListPodSandboxRequest, StopContainerRequest};
use rustix::mount::{UnmountFlags, unmount};
use serde_json::json;

use super::args::DownArgs;
use super::{need_root, say, up};
use crate::cluster::{API_PORT, Cluster, Settings, url};
use crate::control::{Connection, Request};
use crate::credentials::{self, renewal};
use crate::etcd::membership;
use crate::folder::{self, Folder};
use crate::host::network;
use crate::layout::{LASTING_LOGS, Layout};
use crate::objects::node_path;
use crate::objects::shared::Known;
use crate::parts::{self, Part, Program};
use crate::sandbox::cgroups;
use crate::supervisor::{GRACE, Supervisor};
use crate::tools::{self, Tools};
use crate::util::try_for;

const AGENT: &str = "/var/lib/kubelet";
const PODS_DATA: [&str; 5] = [AGENT, "/var/lib/plimsoll-volumes", "/var/log/pods", "/var/log/containers", LASTING_LOGS];
const PATIENCE: Duration = Duration::from_secs(30);
/// In seconds. A drain gives each pod the time that it asks for.
const CONTAINER_GRACE: i64 = 10;

pub async fn run(args: DownArgs) -> Result<()> {
    need_root()?;
    let layout = args.folder.layout()?;
    ensure!(Folder::is_ours(&layout), "{} holds no lasting node: see --data-dir", layout.root().display());
    let Some(settings) = folder::settings(&layout)? else {
        // A first start or a purge was cut short.
        return if args.purge { Folder::lock(&layout)?.remove() } else { Ok(()) };
    };
    let programs = [&tools::ON_PATH[..], &["containerd", tools::CNI]].concat();
    let cluster = up::describe(layout.clone(), settings, Tools::find(&programs, &[])?)?;
    let has_left = match leave(&cluster).await {
        Err(error) if args.force => {
            say(format!("Going on, though it may still be a member of etcd: {error:#}"));
            false
        }
        outcome => outcome.context("nothing was changed, since it can't be taken out of etcd (see --force)")?,
    };
    Connection::open(layout.root()).map(|host| host.ask::<()>(&Request::Stop, None));
    let folder = try_for(PATIENCE, || async { Folder::lock(&layout) }).await?;
    if has_left {
        folder.save(&Settings { left: true, ..cluster.node.clone() })?;
    }
    end_pods(&cluster).await?;
    network::remove(&cluster);
    unmount_below(&[AGENT.as_ref(), cluster.containerd_state().as_ref(), layout.root()])?;
    remove_cgroups()?;
    for name in ["containerd", "addresses"] {
        folder::empty(&Path::new(up::RUN).join(name), &[])?;
    }
    let name = &cluster.node.name;
    if !args.purge {
        let next =
            if has_left || cluster.node.left { "`plimsoll join` adds it anew" } else { "`plimsoll up` brings it back" };
        say(format!("{name} is down. Its data is still in {}, and {next}.", layout.root().display()));
        return Ok(());
    }
    PODS_DATA.iter().try_for_each(|path| folder::empty(path.as_ref(), &[]))?;
    folder.remove()?;
    let hint = (!cluster.is_control_plane()).then(|| format!(" Now run `kubectl delete node {name}`."));
    say(format!("{name} is down, and its data is deleted.{}", hint.unwrap_or_default()));
    Ok(())
}

/// Returns whether it was one of several members. The last one stays, since it is the cluster.
async fn leave(cluster: &Cluster) -> Result<bool> {
    let layout: &Layout = &cluster.layout;
    let others = membership::others(cluster, &Known::load(layout)?.servers);
    if !cluster.is_control_plane() || cluster.node.left || others.is_empty() {
        return Ok(false);
    }
    // A running host keeps them fresh, and holds the lock.
    if let Ok(_alone) = Folder::lock(layout) {
        renewal::issue_due(cluster)?;
    }
    try_for(PATIENCE, || membership::leave(cluster, &others)).await?;
    let admin = credentials::client_within(layout, "admin", Duration::from_secs(5)).await?;
    let delete_at = async |server| match admin
        .at(&url(server, API_PORT))
        .await?
        .delete(&node_path(&cluster.node.name), &json!({}))
        .await
    {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    };
    let delete = || async {
        Ok(futures::future::select_ok(others.iter().map(|&server| Box::pin(delete_at(server)))).await.map(drop)?)
    };
    if let Err(error) = try_for(PATIENCE, delete).await {
        say(format!("Run `kubectl delete node {}`, which failed here: {error:#}", cluster.node.name));
    }
    Ok(true)
}

/// Through the runtime, so that each pod's network is taken down too.
async fn end_pods(cluster: &Cluster) -> Result<()> {
    if !Path::new(&cluster.containerd_root).exists() {
        return Ok(());
    }
    fs::create_dir_all(LASTING_LOGS)?;
    parts::configure(cluster)?;
    let supervisor = Supervisor::new(&cluster.layout, &[Part::Containerd], Part::default_program);
    supervisor.start(Part::Containerd, Part::Containerd.launch(cluster, Program::Upstream)?).await?;
    let runtime = Runtime::new(&cluster.containerd_socket());
    let end_all = || async {
        let containers =
            runtime.runtime().list_containers(ListContainersRequest::default()).await?.into_inner().containers;
        let stop =
            async |id| runtime.runtime().stop_container(StopContainerRequest { id, timeout: CONTAINER_GRACE }).await;
        // One that fails here is killed with its pod.
        join_all(containers.into_iter().map(|container| stop(container.id))).await;
        let pods = runtime.runtime().list_pod_sandbox(ListPodSandboxRequest::default()).await?.into_inner().items;
        let remove = async |id: String| {
            runtime.runtime().stop_pod_sandbox(Id::of(&id)).await?;
            runtime.runtime().remove_pod_sandbox(Id::of(id)).await
        };
        Ok(try_join_all(pods.into_iter().map(|pod| remove(pod.id))).await.map(drop)?)
    };
    let ended = try_for(PATIENCE, end_all).await;
    supervisor.stop(Part::Containerd, GRACE).await?;
    ended.with_context(|| format!("cannot end the pods (see {})", cluster.layout.log(Part::Containerd).display()))
}

/// Leaves the folders themselves mounted. A purge must never reach through a volume into the host's files.
fn unmount_below(folders: &[&Path]) -> Result<()> {
    let folders: Vec<_> = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let below = || {
        let points = mount_points(&fs::read("/proc/self/mountinfo")?).into_iter();
        // The operator may have given etcd, the images or the pods a disk of their own.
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
