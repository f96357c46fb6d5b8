//! Renews the node's Lease, which is its heartbeat. It uses a connection of its own, so that no
//! other request can delay it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::Backoff;
use plimsoll_model::Uid;
use plimsoll_node_config::NodeSettings;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;

use super::local::LocalNode;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const RENEWALS_PER_DURATION: f64 = 4.0;

/// Begins once the Node has been seen, since that owns the Lease.
pub async fn renew_lease_for_ever(
    shared: Client,
    settings: Arc<NodeSettings>,
    mut node: watch::Receiver<LocalNode>,
) {
    let client = shared.priority();
    let duration = f64::from(settings.node_lease_duration_seconds.max(1));
    let period = Duration::from_secs_f64(duration / RENEWALS_PER_DURATION);
    let mut back_off = Backoff::default();
    let _ = node.wait_for(|node| node.uid.is_some()).await;
    loop {
        let node_uid = node.borrow().uid.clone();
        match tokio::time::timeout(period, renew(&client, &settings, node_uid)).await {
            Ok(Ok(_)) => {
                back_off.reset();
                tokio::time::sleep(period).await;
            }
            Ok(Err(error)) => {
                tracing::warn!("can't renew the node's lease: {error}");
                back_off.wait().await;
            }
            Err(_) => {
                tracing::warn!("the API server has gone silent: dialling again");
                tokio::join!(client.reconnect(), shared.reconnect());
            }
        }
    }
}

async fn renew(
    client: &Client,
    settings: &NodeSettings,
    node_uid: Option<Uid>,
) -> Result<IgnoredAny, Error> {
    let name = &settings.node_name;
    let uid = node_uid.as_ref().map(Uid::as_str);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": settings.node_lease_duration_seconds,
            "renewTime": format!("{:.6}", Timestamp::now()),
        },
    });
    let path = format!("{LEASES}/{}", escape(name));
    match client.patch(&path, Patch::Merge, &lease).await {
        Err(error) if error.is_not_found() => client.post(LEASES, &lease).await,
        result => result,
    }
}
