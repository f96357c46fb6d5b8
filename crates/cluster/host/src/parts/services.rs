//! The settings of kube-proxy and CoreDNS, which run as plain processes and so need no image.

use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::Cluster;

pub const PROXY_HEALTH: &str = "127.0.0.1:10256";
pub const DNS_HEALTH: &str = "127.0.0.1:10262";

pub fn proxy_config(cluster: &Cluster) -> Value {
    // Without br_netfilter, a pod's reply would cross the bridge untranslated. Loading that module
    // would change how the host's own bridges are filtered, so make the replies come back through
    // the node instead.
    let bridge_is_filtered = Path::new("/proc/sys/net/bridge").exists();
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": cluster.layout.kubeconfig("proxy")},
        "hostnameOverride": cluster.node.name,
        "mode": "nftables",
        "nftables": {"masqueradeAll": !bridge_is_filtered, "minSyncPeriod": "100ms"},
        "clusterCIDR": cluster.node.each(|family| family.pods),
        "healthzBindAddress": PROXY_HEALTH,
        "oomScoreAdj": 0,
        // The size of the connection table is one setting for the whole machine: 0 leaves it alone.
        "conntrack": {"maxPerCore": 0},
    })
}

pub fn dns_config(cluster: &Cluster) -> String {
    let (address, kubeconfig) = (
        cluster.dns_address(),
        json!(cluster.layout.kubeconfig("dns")),
    );
    let forward = cluster
        .outside_dns
        .as_ref()
        .map(|outside| format!("forward . {outside}"))
        .unwrap_or_default();
    format!(
        ". {{
    bind {address}
    ready {DNS_HEALTH}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {kubeconfig} plimsoll
        pods insecure
    }}
    {forward}
}}
"
    )
}
