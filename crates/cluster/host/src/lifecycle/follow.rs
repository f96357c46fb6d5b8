//! Watching the cluster's signed ConfigMap, and acting on it: the list of API servers, a restore, a
//! rotation's step, and a new signing key.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, WatchEvent};
use serde_json::Value;
use tokio::sync::watch;

use crate::api::CONFIG_MAPS;
use crate::ca_rotation::step;
use crate::config::{FolderLayout, Part};
use crate::etcd::Etcd;
use crate::host::Host;
use crate::pki::{kubeconfig, tokens};
use crate::state::cluster_info::{self, ClusterInfo};
use crate::util::{exists, retry_forever, wait_until};

/// The watch starts over this often. After a restore, it would wait in silence for a resource
/// version that lies in the future.
const RELIST: Duration = Duration::from_secs(15);
/// The pause after each repair of the ConfigMap, since whoever changed it may do so again at once.
const REPAIR_PAUSE: Duration = Duration::from_secs(1);

/// Runs for as long as it is polled.
pub async fn run(host: &Host) {
    let layout = &host.config.layout;
    wait_until(|| async { exists(&layout.pki("node.pem")) }).await;
    let connect = || kubeconfig::client(layout, "node");
    let client = retry_forever("load the node's certificate", connect).await;
    let latest = watch::Sender::new(ClusterInfo::default());
    let watcher = async {
        loop {
            let _ = tokio::time::timeout(RELIST, watch_config_map(layout, &client, &latest)).await;
        }
    };
    // Each concern has its own loop, because a rotation's step may take long, and the list of
    // servers must not wait for it.
    let servers = on_each(&latest, async |info| update_servers(host, info));
    let restarts = async {
        wait_until(|| async { host.ready.get() }).await;
        on_each(&latest, async |info| {
            follow_restore(host, info).await?;
            follow_rotation(host, &client, info).await
        })
        .await;
    };
    // This doesn't wait until the node is ready, which it can't become with tokens from a retired
    // key.
    let confirmed = RefCell::default();
    let tokens = on_each(&latest, async |info| {
        follow_token_key(host, &client, info, &confirmed).await
    });
    tokio::join!(
        watcher,
        servers,
        Box::pin(restarts),
        Box::pin(tokens),
        Box::pin(repair_config_map(host, &latest))
    );
}

async fn watch_config_map(
    layout: &FolderLayout,
    client: &Client,
    latest: &watch::Sender<ClusterInfo>,
) {
    let mut maps = client.watch::<Value>(&format!(
        "{CONFIG_MAPS}?fieldSelector=metadata.name%3D{}",
        cluster_info::NAME
    ));
    loop {
        let map = match maps.next().await {
            WatchEvent::Listed(mut all) => all.pop(),
            WatchEvent::Changed(map) => Some(map),
            WatchEvent::Deleted(_) => None,
        };
        match ClusterInfo::parse(layout, &map.unwrap_or_default()) {
            Ok(info) => drop(latest.send_replace(info)),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}

/// Calls `act` with the latest value, and again whenever that changes or `act` has failed.
async fn on_each(
    latest: &watch::Sender<ClusterInfo>,
    act: impl AsyncFn(&ClusterInfo) -> Result<()>,
) {
    let mut versions = latest.subscribe();
    loop {
        let info = versions.borrow_and_update().clone();
        match act(&info).await {
            Ok(()) => drop(versions.changed().await),
            Err(error) => {
                tracing::warn!("{error:#}");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }
}

/// On a lasting control-plane node, undoes others' changes to the ConfigMap, and signs again what a
/// retired authority signed.
async fn repair_config_map(host: &Host, latest: &watch::Sender<ClusterInfo>) {
    if !(host.config.is_lasting() && host.config.is_control_plane()) {
        return;
    }
    let layout = &host.config.layout;
    wait_until(|| async { host.ready.get() }).await;
    let connect = || async {
        let etcd = Etcd::local(layout).await?;
        Ok((etcd, kubeconfig::admin_client(layout).await?))
    };
    let (etcd, admin) = retry_forever("load the control plane's certificates", connect).await;
    on_each(latest, async |_| {
        let published = cluster_info::publish(layout, &etcd, &admin).await;
        tokio::time::sleep(REPAIR_PAUSE).await;
        published
    })
    .await;
}

fn update_servers(host: &Host, info: &ClusterInfo) -> Result<()> {
    // After a restore here, the ConfigMap holds the snapshot's list until we replace it.
    if info.servers.is_empty() || host.state().restored {
        return Ok(());
    }
    host.update_state(|state| state.servers.clone_from(&info.servers))
}

/// Restarts a worker's parts after a restore, since their caches are newer than the cluster.
async fn follow_restore(host: &Host, info: &ClusterInfo) -> Result<()> {
    let Some(epoch) = &info.epoch else {
        return Ok(());
    };
    if *epoch == host.state().epoch || host.config.is_control_plane() {
        return Ok(());
    }
    let reason = "the cluster was restored from a snapshot, so what it had seen is out of date";
    host.restart(&[Part::Node, Part::Proxy, Part::Dns], reason)
        .await?;
    host.update_state(|state| {
        state.epoch.clone_from(epoch);
        // The snapshot may be from before rotation steps that this node has taken.
        state.step = state.step.min(info.rotation.step);
    })
}

/// Takes and confirms a rotation's step, if this node is the one to go next.
async fn follow_rotation(host: &Host, client: &Client, info: &ClusterInfo) -> Result<()> {
    let rotation = &info.rotation;
    let name = &host.config.node.name;
    if rotation.current_node.as_ref() != Some(name) {
        return Ok(());
    }
    // Steps are never taken backwards. An earlier step, replayed from a copy of the ConfigMap,
    // would make the node trust a retired authority again.
    if rotation.step > host.state().step {
        let _no_other_restart = host.restart_lock.lock().await;
        step::take(host, rotation).await?;
        host.update_state(|state| state.step = rotation.step)?;
    }
    step::confirm(client, name, rotation.step).await
}

/// What this run has written on the Node.
#[derive(PartialEq)]
struct ConfirmedKey {
    key: String,
    /// A restore brings back an older Node, so a new epoch calls for another write.
    epoch: Option<String>,
}

/// Fetches new tokens when the signing key has changed, and confirms that on the Node.
async fn follow_token_key(
    host: &Host,
    client: &Client,
    info: &ClusterInfo,
    confirmed: &RefCell<Option<ConfirmedKey>>,
) -> Result<()> {
    let Some(key) = &info.token_key else {
        return Ok(());
    };
    let state = host.state();
    if state.token_key.as_ref() != Some(key) {
        tokens::renew(&host.config, &state.servers).await?;
        host.update_state(|state| state.token_key = Some(key.clone()))?;
    }
    let current = Some(ConfirmedKey {
        key: key.clone(),
        epoch: info.epoch.clone(),
    });
    if *confirmed.borrow() != current {
        tokens::confirm(client, &host.config.node.name, key).await?;
        confirmed.replace(current);
    }
    Ok(())
}
