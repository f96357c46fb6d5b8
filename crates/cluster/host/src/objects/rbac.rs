//! The roles and bindings that our clusters need beyond Kubernetes' default ones.

use anyhow::Result;
use futures::future::try_join_all;
use plimsoll_api::Client;
use serde_json::{Value, json};

use crate::api::ensure_object;
use crate::config::HostConfig;
use crate::pki::certificates::{METRICS_USER, NODE_CLIENT_USER};
use crate::pki::tokens;
use crate::state::cluster_info;

const API: &str = "/apis/rbac.authorization.k8s.io/v1";
/// The leader election Leases, which every node may read for `plimsoll status`.
pub const LEASES: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];

/// Creates or updates all the roles and bindings.
pub async fn install(config: &HostConfig, client: &Client) -> Result<()> {
    let dns = json!({"metadata": {"name": "plimsoll:dns"}, "rules": [
        rule("", &["endpoints", "services", "namespaces"], &["list", "watch"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
    ]});
    let bindings = cluster_role_bindings(config)
        .into_iter()
        .map(|binding| create(client, "clusterrolebindings", binding));
    tokio::try_join!(
        create(client, "clusterroles", dns),
        grant_metrics(client),
        grant_hosts(client),
        try_join_all(bindings)
    )?;
    Ok(())
}

fn cluster_role_bindings(config: &HostConfig) -> Vec<Value> {
    let user = |name: &str| json!({"kind": "User", "name": name});
    let group = |name: &str| json!({"kind": "Group", "name": name});
    let bind = |name: &str, subject: Value, role: &str| {
        json!({
            "metadata": {"name": format!("plimsoll:{name}")},
            "subjects": [subject],
            "roleRef": {"kind": "ClusterRole", "name": role},
        })
    };
    let mut bindings = vec![
        bind("proxy", user(&tokens::PROXY.user()), "system:node-proxier"),
        bind("dns", user(&tokens::DNS.user()), "plimsoll:dns"),
        bind("metrics", user(METRICS_USER), "plimsoll:metrics"),
        bind(
            "apiserver-to-nodes",
            user(NODE_CLIENT_USER),
            "system:kubelet-api-admin",
        ),
    ];
    if config.is_lasting() {
        let recovery = user(&tokens::RECOVERY.user());
        bindings.push(bind("recovery", recovery, "system:node-bootstrapper"));
    } else {
        // A sandbox has the bindings of kubeadm's clusters, so that an agent can be tried as it
        // would run there.
        let signing = "system:certificates.k8s.io:certificatesigningrequests";
        bindings.extend([
            bind(
                "bootstrap",
                group("system:bootstrappers"),
                "system:node-bootstrapper",
            ),
            bind(
                "bootstrap-approval",
                group("system:bootstrappers"),
                &format!("{signing}:nodeclient"),
            ),
            bind(
                "renewal-approval",
                group("system:nodes"),
                &format!("{signing}:selfnodeclient"),
            ),
        ]);
    }
    bindings
}

/// Lets nodes read the ConfigMap that hosts follow, and the Leases that `plimsoll status` shows.
async fn grant_hosts(client: &Client) -> Result<()> {
    let mut config_map = rule("", &["configmaps"], &["get", "list", "watch"]);
    config_map["resourceNames"] = json!([cluster_info::NAME]);
    let mut leases = rule("coordination.k8s.io", &["leases"], &["get"]);
    leases["resourceNames"] = json!(LEASES);
    let role = json!({"metadata": {"name": "plimsoll:hosts"}, "rules": [config_map, leases]});
    let binding = json!({
        "metadata": {"name": "plimsoll:hosts"},
        "subjects": [{"kind": "Group", "name": "system:nodes"}],
        "roleRef": {"kind": "Role", "name": "plimsoll:hosts"},
    });
    create(client, "namespaces/kube-system/roles", role).await?;
    create(client, "namespaces/kube-system/rolebindings", binding).await
}

/// The roles of the `metrics.k8s.io` server, and of its readers.
async fn grant_metrics(client: &Client) -> Result<()> {
    let server = json!({"metadata": {"name": "plimsoll:metrics"}, "rules": [
        rule("", &["nodes", "pods"], &["list"]),
        rule("", &["nodes/stats"], &["get"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
    ]});
    let front_proxy = json!({
        "metadata": {"name": "plimsoll:metrics"},
        "subjects": [{"kind": "User", "name": METRICS_USER}],
        "roleRef": {"kind": "Role", "name": "extension-apiserver-authentication-reader"},
    });
    // The label adds this to `view`, and through it to `edit` and `admin`.
    let readers = json!({
        "metadata": {
            "name": "plimsoll:metrics-reader",
            "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"},
        },
        "rules": [rule("metrics.k8s.io", &["nodes", "pods"], &["get", "list"])],
    });
    tokio::try_join!(
        create(client, "clusterroles", server),
        create(client, "namespaces/kube-system/rolebindings", front_proxy),
        create(client, "clusterroles", readers),
    )?;
    Ok(())
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

async fn create(client: &Client, resource: &str, object: Value) -> Result<()> {
    ensure_object(client, &format!("{API}/{resource}"), &object).await
}
