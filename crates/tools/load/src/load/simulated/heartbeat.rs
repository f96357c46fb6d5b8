//! Keeps simulated nodes Ready in the eyes of the node controller.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{TryStreamExt, stream};
use plimsoll_api::Patch;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    Condition, changed, is_ready,
    nodes::{LEASES, NODES, Nodes, healthy, renew_time},
    persist,
};
use crate::load::{REQUESTS_IN_FLIGHT, tracker::Metadata};

/// kubelet's.
const PERIOD: Duration = Duration::from_secs(10);

/// Renews each lease once a period, spread evenly over it.
pub async fn renew_leases(nodes: Nodes) -> Result<()> {
    let nodes = &nodes;
    let mut ticks = interval(PERIOD / nodes.count);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let due = stream::unfold((ticks, 0), |(mut ticks, index)| async move {
        ticks.tick().await;
        Some((Ok(nodes.name(index)), (ticks, (index + 1) % nodes.count)))
    });
    let renew = |name: String| async move {
        let (path, renewal) = (
            format!("{LEASES}/{name}"),
            json!({"spec": {"renewTime": renew_time()}}),
        );
        let renewed = persist(|| {
            nodes
                .client
                .patch::<IgnoredAny>(&path, Patch::Merge, &renewal)
        })
        .await;
        renewed.with_context(|| format!("can't renew the lease of {name}"))
    };
    due.try_for_each_concurrent(REQUESTS_IN_FLIGHT, renew).await
}

/// Once a lease has lapsed, as it does when we are cut off or suspended, only a new status makes
/// its node Ready again.
pub async fn stay_ready(nodes: Nodes) -> Result<()> {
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
        for Node {
            metadata: Metadata { name, .. },
            status,
        } in changed(&mut watch).await.context("can't watch nodes")?
        {
            if !is_ready(&status.conditions) {
                let (path, status) = (
                    format!("{NODES}/{name}/status"),
                    json!({"status": {"conditions": healthy()}}),
                );
                let written = persist(|| {
                    nodes
                        .client
                        .patch::<IgnoredAny>(&path, Patch::Strategic, &status)
                })
                .await;
                written.with_context(|| format!("can't write the status of {name}"))?;
            }
        }
    }
}
