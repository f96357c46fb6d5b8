//! The quorum guard: one idle pod for each etcd member, Ready only while that is healthy, under a
//! disruption budget.

use anyhow::Result;
use plimsoll_api::{Client, Patch, escape};
use serde_json::{Value, json};

use super::records::CONTROL_PLANE;
use super::{ensure, is_ready, text};
use crate::{etcd, images};

const NAME: &str = "quorum-guard";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// A Deployment, because a drain passes over the pods of a DaemonSet, and mirror pods.
pub async fn keep(client: &Client, members: usize) -> Result<()> {
    let selector = json!({"matchLabels": {"app": NAME}});
    let budget = json!({"metadata": {"name": NAME}, "spec": {
        "selector": selector, "minAvailable": members / 2 + 1,
        // The node whose member is down is the one that can be spared.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }});
    ensure(
        client,
        "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets",
        &budget,
    )
    .await?;
    let deployment = json!({"metadata": {"name": NAME}, "spec": {
        "replicas": members, "selector": selector,
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": {"metadata": {"labels": {"app": NAME}}, "spec": pod(&selector)},
    }});
    ensure(
        client,
        "/apis/apps/v1/namespaces/kube-system/deployments",
        &deployment,
    )
    .await
}

fn pod(selector: &Value) -> Value {
    // All but a cordon, or a drained guard would come straight back.
    let kept_off_by = [
        "not-ready",
        "unreachable",
        "memory-pressure",
        "disk-pressure",
        "pid-pressure",
    ];
    let taints = kept_off_by
        .map(|name| format!("node.kubernetes.io/{name}"))
        .into_iter()
        .chain([CONTROL_PLANE.into()]);
    let mut tolerations: Vec<_> = taints
        .map(|key| json!({"key": key, "operator": "Exists"}))
        .collect();
    tolerations.push(json!({"effect": "NoExecute", "operator": "Exists"}));
    let apart = json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
    // The agent sends the probe, so nothing ever runs in the pod, and it has nothing to cache.
    let probe = json!({"host": etcd::HEALTH_HOST, "port": etcd::HEALTH_PORT, "path": "/health"});
    json!({
        "nodeSelector": {CONTROL_PLANE: ""}, "tolerations": tolerations,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        "priorityClassName": "system-cluster-critical", "hostNetwork": true, "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 2,
        "containers": [{
            "name": "guard", "image": images::PAUSE, "imagePullPolicy": "Never",
            // It uses no CPU, and even a request for 1m would keep a pinned pod from a node's last
            // whole one.
            "resources": {"requests": {"memory": "3Mi"}},
            "readinessProbe": {"httpGet": probe, "periodSeconds": 2, "timeoutSeconds": 2, "failureThreshold": 2},
            "securityContext": {
                "runAsUser": 65534, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        }],
    })
}

/// A node that is off or cut off can't say so, and its guard would count as Ready for most of a
/// minute.
pub async fn mark_unready(client: &Client, node: &str) -> Result<()> {
    let query = format!(
        "labelSelector=app%3D{NAME}&fieldSelector=spec.nodeName%3D{}",
        escape(node)
    );
    let pods = client.list::<Value>(&format!("{PODS}?{query}")).await?;
    for pod in pods.items.iter().filter(|pod| is_ready(pod)) {
        let condition = json!({
            "type": "Ready", "status": "False", "reason": "MemberUnreachable",
            "message": "The other etcd members can't reach this node's.",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let path = format!("{PODS}/{}/status", escape(text(&pod["metadata"]["name"])));
        client
            .patch::<Value>(
                &path,
                Patch::Strategic,
                &json!({"status": {"conditions": [condition]}}),
            )
            .await?;
    }
    Ok(())
}
