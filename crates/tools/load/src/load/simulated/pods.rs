//! The pods of simulated nodes: they become Ready when bound, and go when deleted.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use plimsoll_api::{Client, Patch};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Condition, changed, is_ready,
    nodes::{Nodes, SIMULATED},
    now, persist,
};
use crate::{load::REQUESTS_IN_FLIGHT, say};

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
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Run,
    Remove,
    /// It tolerates every taint, and didn't ask for a simulated node. Called Ready, it could make a
    /// rollout end a real pod.
    LeavePending,
}

/// What a pod needs, given the `prefix` of our nodes' names.
fn plan(pod: &Pod, prefix: &str) -> Option<Step> {
    if !pod.spec.node_name.starts_with(prefix) {
        return None;
    }
    match pod.metadata.deletion_grace_period_seconds {
        // Only a finalizer holds it now.
        Some(0) => None,
        Some(_) => Some(Step::Remove),
        None if matches!(&*pod.status.phase, "Succeeded" | "Failed")
            || is_ready(&pod.status.conditions) =>
        {
            None
        }
        None if pod
            .spec
            .tolerations
            .iter()
            .any(|each| each.key == SIMULATED) =>
        {
            Some(Step::Run)
        }
        None => Some(Step::LeavePending),
    }
}

pub async fn keep(nodes: Nodes) -> Result<()> {
    // A selector can't name several nodes.
    let mut watch = nodes
        .client
        .watch::<Pod>("/api/v1/pods?fieldSelector=spec.nodeName%21%3D");
    let (prefix, mut warned) = (nodes.prefix(), false);
    let (mut waiting, mut requests) = (VecDeque::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            pods = changed(&mut watch) => for pod in pods.context("can't watch pods")? {
                match plan(&pod, &prefix) {
                    Some(Step::LeavePending) if !warned => {
                        warned = true;
                        say(&format!(
                            "{}/{} is on a simulated node without a toleration that names {SIMULATED}. Such pods stay Pending.",
                            pod.metadata.namespace, pod.metadata.name
                        ));
                    }
                    Some(step @ (Step::Run | Step::Remove)) => waiting.push_back((pod, step)),
                    Some(Step::LeavePending) | None => {}
                }
            },
            Some(done) = requests.next() => done?,
        }
        while requests.len() < REQUESTS_IN_FLIGHT
            && let Some((pod, step)) = waiting.pop_front()
        {
            requests.push(take(&nodes.client, pod, step));
        }
    }
}

async fn take(client: &Client, pod: Pod, step: Step) -> Result<()> {
    let Metadata {
        namespace,
        name,
        uid,
        resource_version,
        ..
    } = &pod.metadata;
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    if step == Step::Remove {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        let removed = persist(|| client.delete(&path, &options)).await;
        return removed.with_context(|| format!("can't remove the pod {namespace}/{name}"));
    }
    // With the version, a pod that has changed since is left to its next event.
    let patch = json!({"metadata": {"resourceVersion": resource_version}, "status": running(&pod.spec, &now())});
    let path = format!("{path}/status");
    let written = persist(|| client.patch::<IgnoredAny>(&path, Patch::Strategic, &patch)).await;
    written.with_context(|| format!("can't write the status of the pod {namespace}/{name}"))
}

/// It has no address, so that no Service sends traffic to it.
fn running(spec: &Spec, now: &str) -> Value {
    let status = |container: &Container, runs: bool| {
        let state = match runs {
            true => json!({"running": {"startedAt": now}}),
            false => {
                json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}})
            }
        };
        json!({"name": container.name, "image": container.image, "ready": true, "started": runs, "state": state})
    };
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "ContainersReady",
        "Ready",
    ]
    .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let init: Vec<_> = spec
        .init_containers
        .iter()
        .map(|each| status(each, each.restart_policy == "Always"))
        .collect();
    let main: Vec<_> = spec
        .containers
        .iter()
        .map(|each| status(each, true))
        .collect();
    json!({
        "phase": "Running", "startTime": now, "conditions": conditions,
        "initContainerStatuses": init, "containerStatuses": main,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_asked_for_our_nodes_are_run() {
        let step = |node: &str, key: &str, grace: Option<i64>, status: Value| {
            let spec =
                json!({"nodeName": node, "tolerations": [{"key": key, "operator": "Exists"}]});
            let pod = json!({"metadata": {"deletionGracePeriodSeconds": grace}, "spec": spec, "status": status});
            plan(&serde_json::from_value(pod).unwrap(), "sim-")
        };
        let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
        assert_eq!(step("sim-1", SIMULATED, None, json!({})), Some(Step::Run));
        assert_eq!(
            step("sim-1", SIMULATED, None, ready("False")),
            Some(Step::Run)
        );
        assert_eq!(step("sim-1", SIMULATED, None, ready("True")), None);
        assert_eq!(
            step("sim-1", SIMULATED, None, json!({"phase": "Failed"})),
            None
        );
        assert_eq!(step("sim-1", "", None, json!({})), Some(Step::LeavePending));
        assert_eq!(step("sim-1", "", Some(30), json!({})), Some(Step::Remove));
        assert_eq!(step("sim-1", SIMULATED, Some(0), json!({})), None);
        assert_eq!(step("real", SIMULATED, None, json!({})), None);
        assert_eq!(step("real", SIMULATED, Some(30), json!({})), None);
    }
}
