//! `plimsoll down`: leaving etcd, ending the pods, and removing what the node made. It can be
//! repeated.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use plimsoll_cri::RuntimeClient;

use serde_json::json;

use super::args::DownArgs;
use super::{need_root, say, traces, up, volumes};
use crate::cluster::{API_PORT, Cluster, Settings, url};
use crate::control::{Connection, Request};
use crate::credentials::{self, renewal};
use crate::etcd::{Etcd, membership};
use crate::folder::{self, Folder};
use crate::keys::exchange;
use crate::keys::state::State;
use crate::layout::{LASTING_LOGS, Layout};
use crate::objects::node_path;
use crate::objects::shared::Known;
use crate::parts::{self, Part, Program};
use crate::supervisor::{GRACE, Supervisor};
use crate::tools::{self, Tools};
use crate::util::try_for;

const PATIENCE: Duration = Duration::from_secs(30);
/// In seconds. A drain gives each pod the time that it asks for.
const CONTAINER_GRACE: Duration = Duration::from_secs(10);

pub async fn run(args: DownArgs) -> Result<()> {
    need_root()?;
    let layout = args.folder.layout()?;
    ensure!(
        Folder::is_ours(&layout),
        "{} holds no lasting node: see --data-dir",
        layout.root().display()
    );
    let purge = |folder: Folder| {
        folder.remove(|kept| traces::empty(layout.root(), kept, &["etcd", "containerd"]))
    };
    let Some(settings) = folder::settings(&layout)? else {
        // A first start or a purge was cut short.
        return if args.purge {
            purge(Folder::lock(&layout)?)
        } else {
            Ok(())
        };
    };
    // A folder that never ran, or isn't the last that did, has no claim to the machine's pods, or
    // to its etcd member.
    let (is_owner, is_idle) = (traces::is_owner(&layout), traces::owner().is_none());
    let programs = [&tools::ON_PATH[..], &["containerd", tools::CNI]].concat();
    let cluster = up::describe(layout.clone(), settings, Tools::find(&programs, &[])?)?;
    // The machine may have gone over to another cluster since, whose pods use the same folders and
    // cgroups.
    ensure!(
        args.force
            || !is_owner
            || Connection::open(layout.root()).is_some()
            || !traces::is_agent_running(),
        "nothing was changed, since another node agent runs here, whose pods would be ended too: \
         stop it (see --force)"
    );
    let confirmed = if args.purge && is_owner {
        volumes::at_stake(&cluster).await?
    } else {
        Default::default()
    };
    volumes::confirm(&confirmed, args.force).context("nothing was changed")?;
    let has_left = match if is_owner || is_idle {
        leave(&cluster).await
    } else {
        Ok(false)
    } {
        Err(error) if args.force => {
            say(format!(
                "Going on, though it may still be a member of etcd: {error:#}"
            ));
            false
        }
        outcome => outcome
            .context("nothing was changed, since it can't be taken out of etcd (see --force)")?,
    };
    Connection::open(layout.root()).map(|host| host.ask::<()>(&Request::Stop, None));
    let folder = try_for(PATIENCE, || async { Folder::lock(&layout) }).await?;
    if has_left {
        folder.save(&Settings {
            left: true,
            ..cluster.node.clone()
        })?;
    }
    if is_owner {
        end_pods(&cluster).await?;
        traces::remove(&cluster).await?;
    }
    let name = &cluster.node.name;
    if !args.purge {
        let next = if has_left || cluster.node.left {
            "`plimsoll join` adds it anew"
        } else {
            "`plimsoll up` brings it back"
        };
        say(format!(
            "{name} is down. Its data is still in {}, and {next}.",
            layout.root().display()
        ));
        return Ok(());
    }
    if is_owner {
        // The node ran on while the question was open.
        let mut newer = volumes::on_disk()?;
        newer.retain(|path, _| !confirmed.contains_key(path));
        volumes::confirm(&newer, args.force)
            .with_context(|| format!("{name} is down, but its data is kept"))?;
        traces::purge()?;
    }
    purge(folder)?;
    let hint =
        (!cluster.is_control_plane()).then(|| format!(" Now run `kubectl delete node {name}`."));
    say(format!(
        "{name} is down, and its data is deleted.{}",
        hint.unwrap_or_default()
    ));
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
    let hand_over = || async {
        let state = State::load(&Etcd::any(layout, &others).await?).await?;
        exchange::ensure_others_have_the_keys(cluster, &state).await?;
        membership::leave(cluster, &others).await
    };
    try_for(PATIENCE, hand_over).await?;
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
        Ok(
            futures::future::select_ok(others.iter().map(|&server| Box::pin(delete_at(server))))
                .await
                .map(drop)?,
        )
    };
    if let Err(error) = try_for(PATIENCE, delete).await {
        say(format!(
            "Run `kubectl delete node {}`, which failed here: {error:#}",
            cluster.node.name
        ));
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
    supervisor
        .start(
            Part::Containerd,
            Part::Containerd.launch(cluster, Program::Upstream).await?,
        )
        .await?;
    let runtime = RuntimeClient::new(&cluster.containerd_socket());
    let end_all = || async {
        let containers = runtime.list_containers().await?;
        let stop = async |id: String| runtime.stop_container(&id, CONTAINER_GRACE).await;
        // One that fails here is killed with its pod.
        join_all(containers.into_iter().map(|container| stop(container.id))).await;
        let pods = runtime.list_pod_sandboxes().await?;
        let remove = async |id: String| {
            runtime.stop_pod_sandbox(&id).await?;
            runtime.remove_pod_sandbox(&id).await
        };
        Ok(try_join_all(pods.into_iter().map(|pod| remove(pod.id)))
            .await
            .map(drop)?)
    };
    let ended = try_for(PATIENCE, end_all).await;
    supervisor.stop(Part::Containerd, GRACE).await?;
    ended.with_context(|| {
        format!(
            "cannot end the pods (see {})",
            cluster.layout.log(Part::Containerd).display()
        )
    })
}
