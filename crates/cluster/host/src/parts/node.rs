//! The node agent's flags and its KubeletConfiguration.

use std::path::Path;

use serde_json::{Value, json};

use super::{CLIENT_QPS, flags};
use crate::config::{FolderLayout, HostConfig};

/// The resolvers that systemd-resolved forwards to. Its own stub is on the loopback, where pods
/// can't reach it.
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

pub fn args(config: &HostConfig) -> Vec<String> {
    let mut args = flags(&[
        ("config", &config.layout.config_file("node.yaml")),
        ("config-dir", &config.layout.config_file("node.d")),
        ("kubeconfig", &config.layout.kubeconfig("node")),
        ("node-ip", &config.node.per_family(|family| family.node)),
        ("hostname-override", &config.node.name),
    ]);
    args.extend(config.node_args.iter().cloned());
    args
}

pub fn kubelet_config(config: &HostConfig) -> Value {
    let layout = &config.layout;
    let mut kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", config.containerd_socket()),
        "cgroupDriver": if config.uses_systemd_driver() { "systemd" } else { "cgroupfs" },
        // A worker's Node is created by its join. If the agent created another of that name, the
        // worker's tokens wouldn't match it, so there would be no Services or DNS.
        "registerNode": config.is_control_plane(),
        "failSwapOn": false,
        "maxPods": 250,
        "kubeAPIQPS": CLIENT_QPS,
        "kubeAPIBurst": CLIENT_QPS,
        "clusterDNS": [config.dns_address()],
        "clusterDomain": "cluster.local",
        "staticPodPath": layout.file("manifests"),
        "authentication": {"x509": {"clientCAFile": layout.pki("ca.crt")}},
        "tlsCertFile": layout.pki("node-serving.pem"),
        "tlsPrivateKeyFile": layout.pki("node-serving.pem"),
    });
    if !config.is_lasting() {
        adapt_to_sandbox(&mut kubelet, layout);
    } else if Path::new(RESOLVED).exists() {
        kubelet["resolvConf"] = json!(RESOLVED);
    }
    kubelet
}

/// Adds to a KubeletConfiguration the settings for a node that shares its machine's disk.
pub fn adapt_to_sandbox(kubelet: &mut Value, layout: &FolderLayout) {
    // kubelet creates this folder, by default in the machine's /usr.
    kubelet["volumePluginDir"] = json!(layout.file("volume-plugins"));
    // The machine's disk may well be nearly full, which must not evict pods. Nor may it remove
    // images, since those that were loaded from archives can't be pulled again.
    kubelet["evictionHard"] = json!({"memory.available": "100Mi"});
    kubelet["imageGCHighThresholdPercent"] = json!(100);
}
