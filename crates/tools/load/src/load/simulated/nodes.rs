//! The Node and Lease objects of one run: what they say, and adding and removing them.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use plimsoll_api::{Client, Patch, escape};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::now;
use crate::load::{REQUESTS_IN_FLIGHT, RUN_LABEL, short_id, tracker::Metadata};

/// The key of the label and of the taints.
pub const SIMULATED: &str = "plimsoll.io/simulated";
pub const PODS_PER_NODE: u32 = 250;
/// Upstream's limit for a whole cluster.
pub const MAX_NODES: i64 = 5000;
pub(super) const NODES: &str = "/api/v1/nodes";
pub(super) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Clone)]
pub struct Nodes {
    pub client: Client,
    /// The run's UUID.
    pub run: String,
    pub count: u32,
    /// The Kubernetes version that they report.
    pub version: String,
    /// Only a cluster that holds nothing else can do without the taints.
    pub tainted: bool,
}

/// Refuses pods that could never all be bound.
pub fn check_room(nodes: u32, pods: u32) -> Result<(), String> {
    let needed = pods.div_ceil(PODS_PER_NODE);
    if nodes < needed {
        return Err(format!(
            "{pods} pods need {needed} simulated nodes or more: one holds {PODS_PER_NODE}"
        ));
    }
    Ok(())
}

impl Nodes {
    pub(super) fn prefix(&self) -> String {
        format!("plimsoll-sim-{}-", short_id(&self.run))
    }

    pub fn name(&self, index: u32) -> String {
        format!("{}{index}", self.prefix())
    }

    pub fn selector(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    pub(super) fn path(&self) -> String {
        format!("{NODES}?labelSelector={}", escape(&self.selector()))
    }

    /// Sends a pod to these nodes and no others.
    pub fn attract(&self, spec: &mut Value) {
        spec["nodeSelector"] = json!({RUN_LABEL: self.run});
        spec["tolerations"] = json!([{"key": SIMULATED, "operator": "Exists"}]);
        // So that it goes without its node's word, which is missing after `kill -9`.
        spec["terminationGracePeriodSeconds"] = json!(0);
    }

    /// After `stop` or an error it lets the requests under way finish, or a node might appear after
    /// the removal.
    pub async fn add(&self, stop: impl Future<Output = ()>) -> Result<()> {
        let failure = &OnceCell::new();
        let names = stream::iter(0..self.count).map(|index| self.name(index));
        let names = names
            .take_until(stop)
            .take_while(|_| ready(failure.get().is_none()));
        let add = |name: String| async move {
            if let Err(error) = self.add_one(&name).await {
                _ = failure.set(format!("can't add the node {name}: {error}"));
            }
        };
        names.for_each_concurrent(REQUESTS_IN_FLIGHT, add).await;
        failure
            .get()
            .map_or(Ok(()), |failure| Err(anyhow::anyhow!("{failure}")))
    }

    async fn add_one(&self, name: &str) -> Result<(), plimsoll_api::Error> {
        let node = self.node(name);
        let made: Value = self.client.post(NODES, &node).await?;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": made["metadata"]["uid"]});
        let lease = json!({
            "metadata": {"name": name, "labels": {RUN_LABEL: self.run}, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renew_time()},
        });
        self.client.post::<IgnoredAny>(LEASES, &lease).await?;
        // The API server taints every new node as not ready, and a controller would take its time
        // to undo that.
        let taints = json!({"spec": node["spec"]});
        self.client
            .patch::<IgnoredAny>(&format!("{NODES}/{name}"), Patch::Merge, &taints)
            .await
            .map(drop)
    }

    /// It has none of the well-known labels. With `kubernetes.io/os` it would draw DaemonSets, and
    /// with a host name or a zone it would count as an empty domain in real pods' spread
    /// constraints, tainted or not.
    fn node(&self, name: &str) -> Value {
        let effects = if self.tainted {
            &["NoSchedule", "NoExecute"][..]
        } else {
            &[]
        };
        let taints: Vec<_> = effects
            .iter()
            .map(|effect| json!({"key": SIMULATED, "value": "true", "effect": effect}))
            .collect();
        let room = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": PODS_PER_NODE.to_string()});
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": {
                SIMULATED: "true", RUN_LABEL: self.run, "node.kubernetes.io/exclude-from-external-load-balancers": "",
            }},
            "spec": {"taints": taints},
            "status": {
                "capacity": room, "allocatable": room, "conditions": healthy(),
                "nodeInfo": {"kubeletVersion": self.version, "containerRuntimeVersion": "simulated://0"},
            },
        })
    }

    /// Removes the nodes that carry this run's label, and their leases.
    pub(super) async fn remove(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Node {
            metadata: Metadata,
        }
        let removal = async {
            let nodes = self.client.list::<Node>(&self.path()).await?.items;
            let paths = nodes
                .iter()
                .flat_map(|node| [NODES, LEASES].map(|at| format!("{at}/{}", node.metadata.name)));
            let delete = |path: String| async move {
                match self.client.delete(&path, &json!({})).await {
                    Err(error) if error.code() == Some(404) => Ok(()),
                    other => other,
                }
            };
            stream::iter(paths)
                .map(Ok)
                .try_for_each_concurrent(REQUESTS_IN_FLIGHT, delete)
                .await
        };
        removal.await.with_context(|| {
            format!(
                "can't clean up: run `kubectl delete nodes -l {}`",
                self.selector()
            )
        })
    }
}

/// The conditions of a node with nothing wrong.
pub(super) fn healthy() -> Value {
    let now = now();
    let conditions = [
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ];
    let condition = |(kind, status)| {
        json!({
            "type": kind, "status": status, "reason": "Simulated", "message": "simulated by plimsoll load",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    };
    conditions.into_iter().map(condition).collect()
}

pub(super) fn renew_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

#[cfg(test)]
mod tests {
    #[test]
    fn pods_that_fill_the_nodes_fit_and_one_more_does_not() {
        assert_eq!(super::check_room(2, 500), Ok(()));
        assert!(
            super::check_room(2, 501)
                .unwrap_err()
                .contains("need 3 simulated nodes")
        );
    }
}
