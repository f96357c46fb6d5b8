//! The node's heartbeat, on a connection of its own.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::Backoff;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::context::Context;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub async fn renew_for_ever(context: Arc<Context>, shared: Client) {
    let client = shared.priority();
    let period = Duration::from_secs_f64(
        f64::from(context.settings.node_lease_duration_seconds.max(1)) / 4.0,
    );
    let mut pauses = Backoff::default();
    let _ = context
        .facts
        .clone()
        .wait_for(|facts| facts.uid.is_some())
        .await;
    loop {
        match tokio::time::timeout(period, renew(&context, &client)).await {
            Ok(Ok(_)) => {
                pauses.reset();
                tokio::time::sleep(period).await;
            }
            Ok(Err(error)) => {
                tracing::warn!("can't renew the node's lease: {error}");
                pauses.wait().await;
            }
            Err(_) => {
                tracing::warn!("the API server has gone silent: dialling again");
                tokio::join!(client.reconnect(), shared.reconnect());
            }
        }
    }
}

async fn renew(context: &Context, client: &Client) -> Result<IgnoredAny, Error> {
    let (name, uid) = (
        &context.settings.node_name,
        context.facts.borrow().uid.as_ref().map(ToString::to_string),
    );
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": context.settings.node_lease_duration_seconds,
            "renewTime": format!("{:.6}", Timestamp::now()),
        },
    });
    match client
        .patch(&format!("{LEASES}/{}", escape(name)), Patch::Merge, &lease)
        .await
    {
        Err(error) if error.code() == Some(404) => client.post(LEASES, &lease).await,
        done => done,
    }
}
