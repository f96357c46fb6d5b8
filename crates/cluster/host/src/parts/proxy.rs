//! kube-proxy's settings, and the clean-up before it starts. It runs as a plain process, and so
//! needs no image.

use serde_json::{Value, json};

use crate::config::{HostConfig, LOOPBACK, PROXY_HEALTH_PORT};
use crate::util::sysctl;

pub fn proxy_config(config: &HostConfig) -> Value {
    // Without br_netfilter, a pod's reply would cross the bridge untranslated. Loading that module
    // would change how the host's own bridges are filtered, so make the replies come back through
    // the node instead.
    let bridge_is_filtered = sysctl::has_bridge_netfilter();
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": config.layout.kubeconfig("proxy")},
        "hostnameOverride": config.node.name,
        "mode": "nftables",
        "nftables": {"masqueradeAll": !bridge_is_filtered, "minSyncPeriod": "100ms"},
        "clusterCIDR": config.node.per_family(|family| family.pods),
        "healthzBindAddress": format!("{LOOPBACK}:{PROXY_HEALTH_PORT}"),
        "oomScoreAdj": 0,
        // The size of the connection table is one setting for the whole machine: 0 leaves it alone.
        "conntrack": {"maxPerCore": 0},
    })
}

/// Deletes kube-proxy's endpoint chains that have no rules. Call it only while kube-proxy is
/// stopped.
///
/// kube-proxy empties a former endpoint's chain some time before it deletes the chain. Its next run
/// assumes that every endpoint chain that exists is filled. So if it stopped in between, an
/// endpoint that came back would stay unreachable.
pub async fn remove_empty_endpoint_chains(config: &HostConfig) {
    let nft = async |args: &str, input: &str| config.tools.run("nft", args, input).await;
    for (_, ip) in config.node.families().zip(["ip", "ip6"]) {
        // There is no table at a first start.
        let table = nft(&format!("list table {ip} kube-proxy"), "")
            .await
            .unwrap_or_default();
        let script: String = empty_endpoint_chains(&table)
            .map(|name| format!("delete chain {ip} kube-proxy endpoint-{name}\n"))
            .collect();
        if script.is_empty() || nft("-f -", &script).await.is_ok() {
            continue;
        }
        // A chain that a Service already jumps to can't be deleted alone. Without its table,
        // kube-proxy writes all its rules again.
        if let Err(error) = nft(&format!("delete table {ip} kube-proxy"), "").await {
            tracing::warn!("cannot remove kube-proxy's empty chains: {error:#}");
        }
    }
}

/// The names, after `endpoint-`, of the empty chains in the output of `nft list table`.
fn empty_endpoint_chains(table: &str) -> impl Iterator<Item = &str> {
    let lines = table.lines().map(str::trim);
    lines
        .clone()
        .zip(lines.skip(1))
        .filter(|(_, next)| *next == "}")
        .filter_map(|(line, _)| line.strip_prefix("chain endpoint-")?.strip_suffix(" {"))
}
