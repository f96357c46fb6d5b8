//! Plays the agent for the pods of simulated nodes: a pod becomes Ready when it is bound, and goes
//! when it is deleted.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use plimsoll_api::{Client, Patch};
use plimsoll_model::PodPhase;
use serde::Deserialize;
use serde_json::{Value, json};

use super::nodes::{SIMULATED, SimulatedNodes};
use super::requests::{next_changed, now, patch, retry};
use crate::console::say;
use crate::limits::REQUESTS_IN_FLIGHT;
use crate::pod::{Condition, is_ready};

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    tolerations: Vec<Toleration>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: PodPhase,
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Run,
    Remove,
    /// The pod tolerates every taint, but didn't ask for a simulated node. If we reported it Ready,
    /// a rollout might delete a real pod in its place.
    LeavePending,
}

/// Decides what a pod needs. The names of our nodes start with `node_prefix`.
fn plan(pod: &Pod, node_prefix: &str) -> Option<Action> {
    if !pod.spec.node_name.starts_with(node_prefix) {
        return None;
    }
    if let Some(grace_period) = pod.metadata.deletion_grace_period_seconds {
        // With a grace period of zero, only a finalizer still holds the pod.
        return (grace_period != 0).then_some(Action::Remove);
    }
    if pod.status.phase.is_terminal() || is_ready(&pod.status.conditions) {
        return None;
    }
    if pod.spec.tolerations.iter().any(|it| it.key == SIMULATED) {
        Some(Action::Run)
    } else {
        Some(Action::LeavePending)
    }
}

/// Watches the cluster's pods, and acts on those of our nodes, until an error.
pub async fn run(nodes: SimulatedNodes) -> Result<()> {
    // A field selector can't name several nodes, so this watches all pods that are bound.
    let mut watch = nodes
        .client
        .watch::<Pod>("/api/v1/pods?fieldSelector=spec.nodeName%21%3D");
    let node_prefix = nodes.name_prefix();
    let mut has_warned = false;
    let mut queue = VecDeque::new();
    let mut requests = FuturesUnordered::new();
    loop {
        let changed = tokio::select! {
            pods = next_changed(&mut watch) => pods.context("can't watch pods")?,
            Some(result) = requests.next() => {
                result?;
                Vec::new()
            }
        };
        for pod in changed {
            match plan(&pod, &node_prefix) {
                Some(action @ (Action::Run | Action::Remove)) => queue.push_back((pod, action)),
                Some(Action::LeavePending) if !has_warned => {
                    has_warned = true;
                    let Metadata {
                        namespace, name, ..
                    } = &pod.metadata;
                    say(&format!(
                        "{namespace}/{name} is on a simulated node without a toleration that names \
                         {SIMULATED}. Such pods stay Pending."
                    ));
                }
                Some(Action::LeavePending) | None => {}
            }
        }
        while requests.len() < REQUESTS_IN_FLIGHT
            && let Some((pod, action)) = queue.pop_front()
        {
            requests.push(apply(&nodes.client, pod, action));
        }
    }
}

async fn apply(client: &Client, pod: Pod, action: Action) -> Result<()> {
    let Metadata {
        namespace,
        name,
        uid,
        resource_version,
        ..
    } = &pod.metadata;
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    if action == Action::Remove {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        let result = retry(|| client.delete(&path, &options)).await;
        return result.with_context(|| format!("can't remove the pod {namespace}/{name}"));
    }
    // The resource version makes the patch fail if the pod has changed. Its next event handles it.
    let body = json!({
        "metadata": {"resourceVersion": resource_version},
        "status": running_status(&pod.spec, &now()),
    });
    let result = patch(client, &format!("{path}/status"), Patch::Strategic, &body).await;
    result.with_context(|| format!("can't write the status of the pod {namespace}/{name}"))
}

/// The status of a pod that is Ready. It has no IP, so that no Service sends traffic to it.
fn running_status(spec: &Spec, now: &str) -> Value {
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "ContainersReady",
        "Ready",
    ]
    .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let init_status = |container: &Container| {
        let is_sidecar = container.restart_policy == "Always";
        container_status(container, is_sidecar, now)
    };
    let status = |container| container_status(container, true, now);
    json!({
        "phase": PodPhase::Running,
        "startTime": now,
        "conditions": conditions,
        "initContainerStatuses": Vec::from_iter(spec.init_containers.iter().map(init_status)),
        "containerStatuses": Vec::from_iter(spec.containers.iter().map(status)),
    })
}

fn container_status(container: &Container, is_running: bool, now: &str) -> Value {
    let state = if is_running {
        json!({"running": {"startedAt": now}})
    } else {
        json!({"terminated": {
            "exitCode": 0,
            "reason": "Completed",
            "startedAt": now,
            "finishedAt": now,
        }})
    };
    json!({
        "name": container.name,
        "image": container.image,
        "ready": true,
        "started": is_running,
        "state": state,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_asked_for_our_nodes_are_run() {
        let action = |node: &str, key: &str, grace: Option<i64>, status: Value| {
            let spec =
                json!({"nodeName": node, "tolerations": [{"key": key, "operator": "Exists"}]});
            let metadata = json!({"deletionGracePeriodSeconds": grace});
            let pod = json!({"metadata": metadata, "spec": spec, "status": status});
            plan(&serde_json::from_value(pod).unwrap(), "sim-")
        };
        let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
        assert_eq!(
            action("sim-1", SIMULATED, None, json!({})),
            Some(Action::Run)
        );
        assert_eq!(
            action("sim-1", SIMULATED, None, ready("False")),
            Some(Action::Run)
        );
        assert_eq!(action("sim-1", SIMULATED, None, ready("True")), None);
        assert_eq!(
            action("sim-1", SIMULATED, None, json!({"phase": "Failed"})),
            None
        );
        assert_eq!(
            action("sim-1", "", None, json!({})),
            Some(Action::LeavePending)
        );
        assert_eq!(
            action("sim-1", "", Some(30), json!({})),
            Some(Action::Remove)
        );
        assert_eq!(action("sim-1", SIMULATED, Some(0), json!({})), None);
        assert_eq!(action("real", SIMULATED, None, json!({})), None);
        assert_eq!(action("real", SIMULATED, Some(30), json!({})), None);
    }
}
