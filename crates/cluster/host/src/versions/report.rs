//! Publishing this node's versions on its Node, and the cluster's in etcd.

use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_api::Client;
use plimsoll_model::Version;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{local, nodes, skew};
use crate::api::{annotate_node, node_path};
use crate::etcd::{ABSENT, Etcd};
use crate::host::Host;
use crate::pki::kubeconfig;
use crate::state::cluster_info::{self, KUBERNETES};
use crate::util::{retry_forever, wait_until};

/// How soon the report is back after a restore, or after the Node has registered anew.
const RESYNC: Duration = Duration::from_secs(60);

/// Runs for as long as it is polled.
pub async fn run(host: &Host) {
    wait_until(|| async { host.ready.get() }).await;
    retry_forever("read the programs' versions", || read_programs(host)).await;
    for warning in local::warnings(&host.programs.borrow()) {
        tracing::warn!("{warning}");
    }
    let connect = || kubeconfig::client(&host.config.layout, "node");
    let client = retry_forever("load the node's certificate", connect).await;
    loop {
        retry_forever("report this node's versions", || publish(host, &client)).await;
        sleep(RESYNC).await;
    }
}

/// Asks the node's programs for their versions.
pub async fn read_programs(host: &Host) -> Result<()> {
    let config = host.config.clone();
    let programs = spawn_blocking(move || local::programs(&config)).await?;
    host.programs.replace(programs);
    Ok(())
}

/// Writes whatever is out of date. `client` calls as the node.
pub async fn publish(host: &Host, client: &Client) -> Result<()> {
    let name = &host.config.node.name;
    let node: Value = client.get(&node_path(name)).await?;
    let report = serde_json::to_string(&*host.programs.borrow())?;
    if node["metadata"]["annotations"][nodes::ANNOTATION] != report {
        annotate_node(client, name, nodes::ANNOTATION, &report).await?;
    }
    if host.config.is_control_plane() {
        raise_cluster_version(host).await?;
    }
    Ok(())
}

/// Fails if this node's API server is of an earlier minor than the cluster has reached, as when its
/// data folder was put back from a backup.
pub async fn ensure_no_downgrade(host: &Host) -> Result<()> {
    let read = || async { recorded(&Etcd::local(&host.config.layout).await?).await };
    let (from, _) = retry_forever("read the cluster's version", read).await;
    if let (Some(from), Some(to)) = (from, host.state().kubernetes) {
        ensure!(
            to.minors_after(from) >= 0,
            skew::Refusal::Downgrade { from, to }
        );
    }
    Ok(())
}

async fn recorded(etcd: &Etcd) -> Result<(Option<Version>, u64)> {
    let found = etcd.load(&cluster_info::etcd_key(KUBERNETES)).await?;
    Ok(found.unwrap_or((None, ABSENT)))
}

async fn raise_cluster_version(host: &Host) -> Result<()> {
    let layout = &host.config.layout;
    let etcd = Etcd::local(layout).await?;
    let (recorded, revision) = recorded(&etcd).await?;
    let own = host.state().kubernetes;
    if own <= recorded {
        return Ok(());
    }
    let reached = skew::cluster_version(&nodes::list(layout).await?).min(own);
    if reached > recorded {
        let key = cluster_info::etcd_key(KUBERNETES);
        etcd.replace(&key, revision, &reached).await?;
        cluster_info::publish(layout, &etcd, &kubeconfig::admin_client(layout).await?).await?;
    }
    Ok(())
}
