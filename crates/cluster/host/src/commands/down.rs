//! `plimsoll down`: leaves etcd, ends the pods, and removes what the node made. It is safe to
//! repeat.

use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, select_ok, try_join_all};
use plimsoll_cri::RuntimeClient;
use serde_json::json;

use super::args::DownArgs;
use super::local_node::{self, need_root};
use super::machine;
use super::volumes::{self, PurgedVolumes};
use crate::api::node_path;
use crate::config::{
    API_PORT, FolderLayout, HostConfig, HostSettings, LASTING_LOGS, Part, Program, Tools,
    node_file, tools, url,
};
use crate::control::{ControlClient, ControlRequest};
use crate::etcd::Etcd;
use crate::keys::exchange;
use crate::membership;
use crate::parts::{self, PartCommand, STOP_GRACE, Supervisor};
use crate::pki::{kubeconfig, renewal};
use crate::state::data_folder::DataFolder;
use crate::state::host_state::HostState;
use crate::state::key_state::KeyState;
use crate::util::{print_message, retry_for};

const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for every container. To give each pod the time that it asks for, drain the node first.
const CONTAINER_GRACE: Duration = Duration::from_secs(10);

pub async fn run(args: DownArgs) -> Result<()> {
    need_root()?;
    let layout = args.folder.layout()?;
    ensure!(
        DataFolder::is_ours(&layout),
        "{} holds no lasting node: see --data-dir",
        layout.root().display()
    );
    let Some(settings) = node_file::load(&layout)? else {
        // A first start or a purge was interrupted.
        if args.purge {
            remove_folder(DataFolder::lock(&layout)?)?;
        }
        return Ok(());
    };
    // A folder that never ran, or isn't the last one that did, doesn't own the machine's pods. If
    // another folder owns them, the etcd member at this address isn't ours either.
    let is_owner = machine::is_owner(&layout);
    let owns_member = is_owner || machine::owner().is_none();
    let programs = [&tools::ON_PATH[..], &["containerd", tools::CNI]].concat();
    let config =
        local_node::lasting_config(layout.clone(), settings, Tools::find(&programs, &[])?)?;

    if is_owner && !args.force {
        ensure_no_other_agent(&layout)?;
    }
    let confirmed = if args.purge && is_owner {
        volumes::to_be_purged(&config).await?
    } else {
        PurgedVolumes::new()
    };
    volumes::confirm(&confirmed, args.force).context("nothing was changed")?;
    let has_left = owns_member && try_to_leave(&config, args.force).await?;

    let folder = stop_host(&layout).await?;
    if has_left {
        folder.save(&HostSettings {
            left: true,
            ..config.node.clone()
        })?;
    }
    if is_owner {
        end_pods(&config).await?;
        machine::clean_up(&config).await?;
    }

    let name = &config.node.name;
    if !args.purge {
        let next = if has_left || config.node.left {
            "`plimsoll join` adds it anew"
        } else {
            "`plimsoll up` brings it back"
        };
        print_message(format!(
            "{name} is down. Its data is still in {}, and {next}.",
            layout.root().display()
        ));
        return Ok(());
    }
    if is_owner {
        // The node kept running while the user was asked, and may have got more volumes.
        let mut newer = volumes::on_disk()?;
        newer.retain(|path, _| !confirmed.contains_key(path));
        volumes::confirm(&newer, args.force)
            .with_context(|| format!("{name} is down, but its data is kept"))?;
        machine::purge()?;
    }
    remove_folder(folder)?;
    let mut message = format!("{name} is down, and its data is deleted.");
    if !config.is_control_plane() {
        message += &format!(" Now run `kubectl delete node {name}`.");
    }
    print_message(message);
    Ok(())
}

/// The machine may since have joined another cluster, whose pods use the same folders and cgroups.
fn ensure_no_other_agent(layout: &FolderLayout) -> Result<()> {
    let is_our_host_running = ControlClient::connect(layout.root()).is_some();
    ensure!(
        is_our_host_running || !machine::is_agent_running(),
        "nothing was changed, since another node agent runs here, whose pods would be ended too: \
         stop it (see --force)"
    );
    Ok(())
}

/// Tells any running host to stop, and takes over the folder's lock.
async fn stop_host(layout: &FolderLayout) -> Result<DataFolder> {
    if let Some(host) = ControlClient::connect(layout.root()) {
        let _ = host.ask::<()>(&ControlRequest::Stop, None);
    }
    retry_for(RETRY_TIMEOUT, || async { DataFolder::lock(layout) }).await
}

fn remove_folder(folder: DataFolder) -> Result<()> {
    let layout = folder.layout.clone();
    folder.remove(|kept| machine::empty(layout.root(), kept, &["etcd", "containerd"]))
}

/// As [`leave`], but with `force` a failure is only reported.
async fn try_to_leave(config: &HostConfig, force: bool) -> Result<bool> {
    match leave(config).await {
        Err(error) if force => {
            print_message(format!(
                "Going on, though it may still be a member of etcd: {error:#}"
            ));
            Ok(false)
        }
        outcome => outcome
            .context("nothing was changed, since it can't be taken out of etcd (see --force)"),
    }
}

/// Removes this node's etcd member and its Node, and returns whether it did. The last member stays,
/// since it is the cluster.
async fn leave(config: &HostConfig) -> Result<bool> {
    let layout = &config.layout;
    let others = membership::other_servers(config, &HostState::load(layout)?.servers);
    if !config.is_control_plane() || config.node.left || others.is_empty() {
        return Ok(false);
    }
    // The certificates may have expired while the node was off. If the folder is locked, a host is
    // running and keeps them valid.
    if let Ok(_locked) = DataFolder::lock(layout) {
        renewal::issue_due(config)?;
    }
    let hand_over = || async {
        let state = KeyState::load(&Etcd::any(layout, &others).await?).await?;
        exchange::ensure_others_have_the_keys(config, &state).await?;
        membership::leave(config, &others).await
    };
    retry_for(RETRY_TIMEOUT, hand_over).await?;
    delete_node(config, &others).await?;
    Ok(true)
}

/// Deletes our Node through another node's API server, since ours has lost its etcd member.
async fn delete_node(config: &HostConfig, others: &[IpAddr]) -> Result<()> {
    let name = &config.node.name;
    let admin =
        kubeconfig::client_with_timeout(&config.layout, "admin", Duration::from_secs(5)).await?;
    let delete_at = async |server| {
        let client = admin.at(&url(server, API_PORT)).await?;
        match client.delete(&node_path(name), &json!({})).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    };
    let delete = || async {
        let attempts = others.iter().map(|&server| Box::pin(delete_at(server)));
        Ok(select_ok(attempts).await.map(drop)?)
    };
    if let Err(error) = retry_for(RETRY_TIMEOUT, delete).await {
        print_message(format!(
            "Run `kubectl delete node {name}`, which failed here: {error:#}"
        ));
    }
    Ok(())
}

/// Starts containerd once more and ends the pods through it, so that each pod's network is taken
/// down too.
async fn end_pods(config: &HostConfig) -> Result<()> {
    if !Path::new(&config.containerd_root).exists() {
        return Ok(());
    }
    fs::create_dir_all(LASTING_LOGS)?;
    parts::configure(config)?;
    let supervisor = Supervisor::new(&config.layout, &[Part::Containerd], Part::default_program);
    let command = PartCommand::new(config, Part::Containerd, Program::Upstream).await?;
    supervisor.start(Part::Containerd, command).await?;
    let runtime = RuntimeClient::new(&config.containerd_socket());
    let ended = retry_for(RETRY_TIMEOUT, || remove_all_pods(&runtime)).await;
    supervisor.stop(Part::Containerd, STOP_GRACE).await?;
    let log = config.layout.log(Part::Containerd);
    ended.with_context(|| format!("cannot end the pods (see {})", log.display()))
}

async fn remove_all_pods(runtime: &RuntimeClient) -> Result<()> {
    let containers = runtime.list_containers().await?;
    let stop = async |id: String| runtime.stop_container(&id, CONTAINER_GRACE).await;
    // A container that fails to stop here is killed with its pod.
    join_all(containers.into_iter().map(|container| stop(container.id))).await;

    let pods = runtime.list_pod_sandboxes().await?;
    let remove = async |id: String| {
        runtime.stop_pod_sandbox(&id).await?;
        runtime.remove_pod_sandbox(&id).await
    };
    try_join_all(pods.into_iter().map(|pod| remove(pod.id))).await?;
    Ok(())
}
