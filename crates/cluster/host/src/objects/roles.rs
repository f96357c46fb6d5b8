//! The permissions that a cluster needs beyond Kubernetes' default roles.

use anyhow::Result;
use futures::future::try_join_all;
use plimsoll_api::Client;
use serde_json::{Value, json};

use super::{ensure, shared};
use crate::cluster::Cluster;
use crate::credentials::tokens::{self, Account};
use crate::credentials::{METRICS_USER, NODE_CLIENT_USER};

const API: &str = "/apis/rbac.authorization.k8s.io/v1";
pub const LEASES: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];

pub async fn grant(cluster: &Cluster, client: &Client) -> Result<()> {
    let dns = json!({"metadata": {"name": "plimsoll:dns"}, "rules": [
        {"apiGroups": [""], "resources": ["endpoints", "services", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]});
    let signing = "system:certificates.k8s.io:certificatesigningrequests";
    let (joining, renewing) = (
        format!("{signing}:nodeclient"),
        format!("{signing}:selfnodeclient"),
    );
    let [proxy, dns_user, recovery] =
        [tokens::PROXY, tokens::DNS, tokens::RECOVERY].map(Account::user);
    let mut bindings = vec![
        ("proxy", "User", &*proxy, "system:node-proxier"),
        ("dns", "User", &dns_user, "plimsoll:dns"),
        ("metrics", "User", METRICS_USER, "plimsoll:metrics"),
        (
            "apiserver-to-nodes",
            "User",
            NODE_CLIENT_USER,
            "system:kubelet-api-admin",
        ),
    ];
    match cluster.is_lasting() {
        true => bindings.push(("recovery", "User", &recovery, "system:node-bootstrapper")),
        // Those of kubeadm's clusters, for trying an agent as it would run there.
        false => bindings.extend([
            (
                "bootstrap",
                "Group",
                "system:bootstrappers",
                "system:node-bootstrapper",
            ),
            (
                "bootstrap-approval",
                "Group",
                "system:bootstrappers",
                &joining,
            ),
            ("renewal-approval", "Group", "system:nodes", &renewing),
        ]),
    }
    let bindings = bindings.into_iter().map(|(name, kind, subject, role)| {
        let binding = json!({
            "metadata": {"name": format!("plimsoll:{name}")},
            "subjects": [{"kind": kind, "name": subject}],
            "roleRef": {"kind": "ClusterRole", "name": role},
        });
        create(client, "clusterrolebindings", binding)
    });
    tokio::try_join!(
        create(client, "clusterroles", dns),
        grant_metrics(client),
        grant_hosts(client),
        try_join_all(bindings)
    )?;
    Ok(())
}

/// What every host follows, and what `plimsoll status` shows on a worker.
async fn grant_hosts(client: &Client) -> Result<()> {
    let role = json!({"metadata": {"name": "plimsoll:hosts"}, "rules": [
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [shared::NAME], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": LEASES, "verbs": ["get"]},
    ]});
    let binding = json!({
        "metadata": {"name": "plimsoll:hosts"},
        "subjects": [{"kind": "Group", "name": "system:nodes"}],
        "roleRef": {"kind": "Role", "name": "plimsoll:hosts"},
    });
    create(client, "namespaces/kube-system/roles", role).await?;
    create(client, "namespaces/kube-system/rolebindings", binding).await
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

async fn create(client: &Client, resource: &str, object: Value) -> Result<()> {
    ensure(client, &format!("{API}/{resource}"), &object).await
}
