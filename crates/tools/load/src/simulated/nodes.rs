//! Creates and deletes the Node and Lease objects of one run's simulated nodes.

use std::cell::OnceCell;

use anyhow::{Context, Result, anyhow};
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, Error, Patch, escape};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::requests::now;
use crate::limits::REQUESTS_IN_FLIGHT;
use crate::object::PartialObject;
use crate::run_id::{self, RUN_LABEL};

/// The key of a simulated node's label and of its taints.
pub const SIMULATED: &str = "plimsoll.io/simulated";
const PODS_PER_NODE: u32 = 250;
pub(super) const NODES: &str = "/api/v1/nodes";
pub(super) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Describes a run's simulated nodes.
#[derive(Clone)]
pub struct SimulatedNodes {
    pub client: Client,
    /// The run's UUID.
    pub run: String,
    pub count: u32,
    /// The Kubernetes version that they report.
    pub version: String,
    /// Whether they have taints that keep real pods off them. Only a cluster that holds nothing
    /// else can do without.
    pub tainted: bool,
}

/// The simulated nodes can't hold all the pods.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{pods} pods need {needed} simulated nodes or more: one holds {PODS_PER_NODE}")]
pub struct TooFewNodes {
    pods: u32,
    needed: u32,
}

/// Checks that this many simulated nodes can hold the pods.
pub fn check_room(nodes: u32, pods: u32) -> Result<(), TooFewNodes> {
    let needed = pods.div_ceil(PODS_PER_NODE);
    if nodes < needed {
        return Err(TooFewNodes { pods, needed });
    }
    Ok(())
}

impl SimulatedNodes {
    pub(super) fn name_prefix(&self) -> String {
        format!("plimsoll-sim-{}-", run_id::short_id(&self.run))
    }

    pub fn name(&self, index: u32) -> String {
        format!("{}{index}", self.name_prefix())
    }

    pub(super) fn selector(&self) -> String {
        run_id::selector(&self.run)
    }

    /// The API path that lists these nodes.
    pub(super) fn path(&self) -> String {
        format!("{NODES}?labelSelector={}", escape(&self.selector()))
    }

    /// Changes a pod's spec so that it runs on these nodes and no others.
    pub fn assign(&self, spec: &mut Value) {
        spec["nodeSelector"] = json!({RUN_LABEL: self.run});
        spec["tolerations"] = json!([{"key": SIMULATED, "operator": "Exists"}]);
        // With no grace period, a deleted pod goes without waiting for its node. That matters if
        // this process has been killed.
        spec["terminationGracePeriodSeconds"] = json!(0);
    }

    /// Creates the nodes. After `stop` or an error it starts no more requests, but waits for those
    /// in flight. Otherwise a node might appear after the clean-up.
    pub async fn add(&self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut first_error = OnceCell::new();
        let names = stream::iter(0..self.count)
            .map(|index| self.name(index))
            .take_until(stop)
            .take_while(|_| ready(first_error.get().is_none()));
        let add = async |name: String| {
            if let Err(error) = self.add_one(&name).await {
                _ = first_error.set(anyhow!("can't add the node {name}: {error}"));
            }
        };
        names.for_each_concurrent(REQUESTS_IN_FLIGHT, add).await;
        first_error.take().map_or(Ok(()), Err)
    }

    async fn add_one(&self, name: &str) -> Result<(), Error> {
        let node = self.node(name);
        let created: PartialObject = self.client.post(NODES, &node).await?;
        let lease = self.lease(name, &created.metadata.uid);
        self.client.post::<IgnoredAny>(LEASES, &lease).await?;
        // The API server taints every new node as not ready, and the controller is slow to undo
        // that. This restores our own taints.
        let taints = json!({"spec": node["spec"]});
        let path = format!("{NODES}/{name}");
        self.client
            .patch::<IgnoredAny>(&path, Patch::Merge, &taints)
            .await?;
        Ok(())
    }

    /// The Node has none of the well-known labels. With `kubernetes.io/os` it would get DaemonSets'
    /// pods. With a host name or a zone it would count as an empty domain in real pods' topology
    /// spread constraints, even when tainted.
    fn node(&self, name: &str) -> Value {
        let taint = |effect| json!({"key": SIMULATED, "value": "true", "effect": effect});
        let taints = if self.tainted {
            vec![taint("NoSchedule"), taint("NoExecute")]
        } else {
            Vec::new()
        };
        let capacity = json!({
            "cpu": "32",
            "memory": "128Gi",
            "ephemeral-storage": "1Ti",
            "pods": PODS_PER_NODE.to_string(),
        });
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {
                    SIMULATED: "true",
                    RUN_LABEL: self.run,
                    "node.kubernetes.io/exclude-from-external-load-balancers": "",
                },
            },
            "spec": {"taints": taints},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": healthy_conditions(),
                "nodeInfo": {
                    "kubeletVersion": self.version,
                    "containerRuntimeVersion": "simulated://0",
                },
            },
        })
    }

    fn lease(&self, name: &str, node_uid: &str) -> Value {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid});
        json!({
            "metadata": {"name": name, "labels": {RUN_LABEL: self.run}, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renew_time()},
        })
    }

    /// Deletes the nodes that carry this run's label, and their Leases.
    pub(super) async fn remove(&self) -> Result<()> {
        self.delete_all().await.with_context(|| {
            let selector = self.selector();
            format!("can't clean up: run `kubectl delete nodes -l {selector}`")
        })
    }

    async fn delete_all(&self) -> Result<(), Error> {
        let nodes = self.client.list::<PartialObject>(&self.path()).await?.items;
        let paths = nodes.iter().flat_map(|node| {
            [NODES, LEASES].map(|collection| format!("{collection}/{}", node.metadata.name))
        });
        let delete = async |path: String| match self.client.delete(&path, &json!({})).await {
            Err(error) if error.is_not_found() => Ok(()),
            other => other,
        };
        let paths = stream::iter(paths).map(Ok);
        paths
            .try_for_each_concurrent(REQUESTS_IN_FLIGHT, delete)
            .await
    }
}

/// The conditions of a node with nothing wrong.
pub(super) fn healthy_conditions() -> Value {
    let now = now();
    let condition = |kind: &str, status: &str| {
        json!({
            "type": kind,
            "status": status,
            "reason": "Simulated",
            "message": "simulated by plimsoll load",
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        })
    };
    json!([
        condition("Ready", "True"),
        condition("MemoryPressure", "False"),
        condition("DiskPressure", "False"),
        condition("PIDPressure", "False"),
    ])
}

/// The present time, in a Lease's format.
pub(super) fn renew_time() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_fill_the_nodes_fit_and_one_more_does_not() {
        assert_eq!(check_room(2, 500), Ok(()));
        let message = check_room(2, 501).unwrap_err().to_string();
        assert!(message.contains("need 3 simulated nodes"));
    }
}
