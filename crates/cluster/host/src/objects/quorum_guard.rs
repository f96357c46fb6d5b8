//! The quorum guard, which stops a drain from breaking etcd's quorum.
//!
//! Each etcd member has one idle pod, which is Ready only while that member is healthy. A
//! disruption budget requires a quorum of those pods.

use anyhow::Result;
use plimsoll_api::{Client, Patch, escape};
use serde_json::{Value, json};

use crate::api::{ensure_object, is_ready, text};
use crate::config::{ETCD_HEALTH_PORT, LOOPBACK};
use crate::parts::images;
use crate::state::node_records::CONTROL_PLANE_LABEL;

const NAME: &str = "quorum-guard";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

/// Writes the guard for this many members. It is a Deployment because a drain skips DaemonSets'
/// pods and mirror pods.
pub async fn reconcile(client: &Client, members: usize) -> Result<()> {
    let selector = json!({"matchLabels": {"app": NAME}});
    let budget = json!({
        "metadata": {"name": NAME},
        "spec": {
            "selector": selector,
            "minAvailable": members / 2 + 1,
            // Draining a node whose member is already down can't hurt the quorum.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    });
    ensure_object(client, BUDGETS, &budget).await?;
    let deployment = json!({
        "metadata": {"name": NAME},
        "spec": {
            "replicas": members,
            "selector": selector,
            "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": {"metadata": {"labels": {"app": NAME}}, "spec": pod_spec(&selector)},
        },
    });
    ensure_object(client, DEPLOYMENTS, &deployment).await
}

fn pod_spec(selector: &Value) -> Value {
    let one_per_node =
        json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
    json!({
        "nodeSelector": {CONTROL_PLANE_LABEL: ""},
        "tolerations": tolerations(),
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": one_per_node},
        },
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": true,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 2,
        "containers": [container()],
    })
}

/// The pod doesn't tolerate a cordon, or it would come straight back to a drained node.
fn tolerations() -> Vec<Value> {
    let tolerate = |key: &str| json!({"key": key, "operator": "Exists"});
    let conditions = [
        "not-ready",
        "unreachable",
        "memory-pressure",
        "disk-pressure",
        "pid-pressure",
    ];
    let mut tolerations =
        Vec::from(conditions.map(|name| tolerate(&format!("node.kubernetes.io/{name}"))));
    tolerations.push(tolerate(CONTROL_PLANE_LABEL));
    tolerations.push(json!({"effect": "NoExecute", "operator": "Exists"}));
    tolerations
}

fn container() -> Value {
    json!({
        "name": "guard",
        "image": images::PAUSE,
        "imagePullPolicy": "Never",
        // It uses no CPU, and even a request for 1m would keep a pinned pod off a node's last whole
        // CPU.
        "resources": {"requests": {"memory": "3Mi"}},
        // The agent sends this probe, so nothing ever runs in the pod, and its page cache can't
        // grow.
        "readinessProbe": {
            "httpGet": {"host": LOOPBACK, "port": ETCD_HEALTH_PORT, "path": "/health"},
            "periodSeconds": 2,
            "timeoutSeconds": 2,
            "failureThreshold": 2,
        },
        "securityContext": {
            "runAsUser": 65534,
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

/// Marks a node's guard as not Ready. A node that is off or unreachable can't report that itself,
/// so its guard would count as Ready for most of a minute.
pub async fn mark_unready(client: &Client, node: &str) -> Result<()> {
    let query = format!(
        "labelSelector=app%3D{NAME}&fieldSelector=spec.nodeName%3D{}",
        escape(node)
    );
    let pods = client.list::<Value>(&format!("{PODS}?{query}")).await?;
    for pod in pods.items.iter().filter(|pod| is_ready(pod)) {
        let condition = json!({
            "type": "Ready",
            "status": "False",
            "reason": "MemberUnreachable",
            "message": "The other etcd members can't reach this node's.",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let path = format!("{PODS}/{}/status", escape(text(&pod["metadata"]["name"])));
        let patch = json!({"status": {"conditions": [condition]}});
        client
            .patch::<Value>(&path, Patch::Strategic, &patch)
            .await?;
    }
    Ok(())
}
