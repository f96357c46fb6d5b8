//! The settings of containerd, the pod network and the node agent.

use anyhow::Result;
use serde_json::{Value, json};

use super::{CLIENT_QPS, CONTAINERD_SOCKET, flags};
use crate::cluster::Cluster;
use crate::{images, tools};

/// Version 2 of the format, which containerd reads from 1.6 on.
pub fn containerd_config(cluster: &Cluster) -> Result<String> {
    // A JSON string is also a TOML string.
    let root = json!(cluster.containerd_root);
    let (plugins, networks) = (json!(cluster.tools.path(tools::CNI)?), json!(cluster.layout.config("cni")));
    let pause = images::PAUSE;
    Ok(format!(
        r#"version = 2
root = {root}
imports = []
# It would create /opt/containerd.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Where root lacks CAP_SYS_RESOURCE, as in many CI machines, lowering the score would fail every pod.
restrict_oom_score_adj = true
cni = {{ bin_dir = {plugins}, conf_dir = {networks} }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.alternate]
runtime_type = "io.containerd.runc.v2"
"#
    ))
}

pub fn cni_config(cluster: &Cluster) -> Value {
    let ranges: Vec<_> = cluster.families().map(|family| json!([{"subnet": family.node_pods}])).collect();
    let routes: Vec<_> = cluster.families().zip(["0.0.0.0/0", "::/0"]).map(|(_, all)| json!({"dst": all})).collect();
    json!({"cniVersion": "1.0.0", "name": "plimsoll", "plugins": [
        {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
         "ipam": {"type": "host-local", "ranges": ranges, "routes": routes}},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]})
}

pub fn node_config(cluster: &Cluster) -> Value {
    let layout = &cluster.layout;
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "maxPods": 250,
        "kubeAPIQPS": CLIENT_QPS,
        "kubeAPIBurst": CLIENT_QPS,
        "clusterDNS": [cluster.ipv4.node],
        "clusterDomain": "cluster.local",
        "staticPodPath": layout.file("manifests"),
        "authentication": {"x509": {"clientCAFile": layout.pki("ca.crt")}},
        "tlsCertFile": layout.pki("node-serving.pem"),
        "tlsPrivateKeyFile": layout.pki("node-serving.pem"),
        // The disk is the host's, and may well be nearly full. Loaded images could not be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        // kubelet creates this folder, by default in the host's /usr.
        "volumePluginDir": layout.file("volume-plugins"),
    })
}

pub fn node_args(cluster: &Cluster) -> Vec<String> {
    let mut args = flags(&[
        ("config", &cluster.layout.config("node.yaml")),
        ("config-dir", &cluster.layout.config("node.d")),
        ("kubeconfig", &cluster.layout.kubeconfig("node")),
        ("node-ip", &cluster.each(|family| &family.node)),
    ]);
    args.extend(cluster.node_args.iter().cloned());
    args
}
