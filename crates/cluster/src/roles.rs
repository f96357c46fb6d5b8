//! The permissions that a cluster needs beyond Kubernetes' default roles.

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde_json::{Value, json};

use crate::credentials::{DNS_USER, METRICS_USER, NODE_CLIENT_USER};

const API: &str = "/apis/rbac.authorization.k8s.io/v1";

pub async fn grant(client: &Client) -> Result<()> {
    let dns = json!({"metadata": {"name": "plimsoll:dns"}, "rules": [
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]});
    create(client, "clusterroles", dns).await?;
    grant_metrics(client).await?;
    let signing = "system:certificates.k8s.io:certificatesigningrequests";
    for (name, kind, subject, role) in [
        ("dns", "User", DNS_USER, "plimsoll:dns"),
        ("metrics", "User", METRICS_USER, "plimsoll:metrics"),
        ("apiserver-to-nodes", "User", NODE_CLIENT_USER, "system:kubelet-api-admin"),
        ("bootstrap", "Group", "system:bootstrappers", "system:node-bootstrapper"),
        ("bootstrap-approval", "Group", "system:bootstrappers", &format!("{signing}:nodeclient")),
        ("renewal-approval", "Group", "system:nodes", &format!("{signing}:selfnodeclient")),
    ] {
        let binding = json!({
            "metadata": {"name": format!("plimsoll:{name}")},
            "subjects": [{"kind": kind, "name": subject}],
            "roleRef": {"kind": "ClusterRole", "name": role},
        });
        create(client, "clusterrolebindings", binding).await?;
    }
    Ok(())
}

async fn grant_metrics(client: &Client) -> Result<()> {
    let server = json!({"metadata": {"name": "plimsoll:metrics"}, "rules": [
        {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["nodes/stats"], "verbs": ["get"]},
        {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
    ]});
    let front_proxy = json!({
        "metadata": {"name": "plimsoll:metrics"},
        "subjects": [{"kind": "User", "name": METRICS_USER}],
        "roleRef": {"kind": "Role", "name": "extension-apiserver-authentication-reader"},
    });
    // The label adds this to `view`, and through it to `edit` and `admin`.
    let readers = json!({
        "metadata": {"name": "plimsoll:metrics-reader", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
        "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}],
    });
    tokio::try_join!(
        create(client, "clusterroles", server),
        create(client, "namespaces/kube-system/rolebindings", front_proxy),
        create(client, "clusterroles", readers),
    )?;
    Ok(())
}

async fn create(client: &Client, resource: &str, object: Value) -> Result<Value> {
    let created = client.post(&format!("{API}/{resource}"), &object).await;
    created.with_context(|| format!("cannot create {} in {resource}", object["metadata"]["name"]))
}
