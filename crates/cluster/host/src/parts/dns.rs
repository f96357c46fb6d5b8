//! CoreDNS's settings. It runs as a plain process, and so needs no image.

use serde_json::json;

use crate::config::{DNS_HEALTH_PORT, HostConfig, LOOPBACK};

pub fn corefile(config: &HostConfig) -> String {
    let address = config.dns_address();
    let kubeconfig = json!(config.layout.kubeconfig("dns"));
    let forward = config
        .outside_dns
        .as_ref()
        .map(|outside| format!("forward . {outside}"))
        .unwrap_or_default();
    format!(
        ". {{
    bind {address}
    ready {LOOPBACK}:{DNS_HEALTH_PORT}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {kubeconfig} plimsoll
        pods insecure
    }}
    {forward}
}}
"
    )
}
