//! Keeps simulated nodes Ready in the eyes of the node lifecycle controller.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{TryStreamExt, stream};
use plimsoll_api::Patch;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::nodes::{LEASES, NODES, SimulatedNodes, healthy_conditions, renew_time};
use super::requests::{next_changed, patch};
use crate::limits::REQUESTS_IN_FLIGHT;
use crate::object::Metadata;
use crate::pod::{Condition, is_ready};

/// How often kubelet renews its Lease.
const RENEW_PERIOD: Duration = Duration::from_secs(10);

/// Renews each node's Lease once in each period. The renewals are spread evenly over it.
pub async fn renew_leases(nodes: SimulatedNodes) -> Result<()> {
    let nodes = &nodes;
    let mut ticks = interval(RENEW_PERIOD / nodes.count);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let due = stream::unfold((ticks, 0), |(mut ticks, index)| async move {
        ticks.tick().await;
        let next_index = (index + 1) % nodes.count;
        Some((Ok(nodes.name(index)), (ticks, next_index)))
    });
    let renew = |name: String| async move {
        let path = format!("{LEASES}/{name}");
        let renewal = json!({"spec": {"renewTime": renew_time()}});
        let result = patch(&nodes.client, &path, Patch::Merge, &renewal).await;
        result.with_context(|| format!("can't renew the lease of {name}"))
    };
    due.try_for_each_concurrent(REQUESTS_IN_FLIGHT, renew).await
}

/// Writes a healthy status for any node that isn't Ready. After a Lease has expired, as it does if
/// we are cut off or suspended, renewing it isn't enough to make its node Ready again.
pub async fn keep_ready(nodes: SimulatedNodes) -> Result<()> {
    #[derive(Deserialize)]
    struct Node {
        metadata: Metadata,
        status: Status,
    }
    #[derive(Deserialize)]
    struct Status {
        #[serde(default)]
        conditions: Vec<Condition>,
    }
    let mut watch = nodes.client.watch::<Node>(&nodes.path());
    loop {
        for node in next_changed(&mut watch)
            .await
            .context("can't watch nodes")?
        {
            if is_ready(&node.status.conditions) {
                continue;
            }
            let name = node.metadata.name;
            let path = format!("{NODES}/{name}/status");
            let status = json!({"status": {"conditions": healthy_conditions()}});
            let result = patch(&nodes.client, &path, Patch::Strategic, &status).await;
            result.with_context(|| format!("can't write the status of {name}"))?;
        }
    }
}
