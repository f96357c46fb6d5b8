//! The settings of containerd, the pod network and the node agent.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{CLIENT_QPS, flags};
use crate::cluster::Cluster;
use crate::layout::Layout;
use crate::{images, tools};

pub const BRIDGE: &str = "cni0";
/// The real resolvers behind systemd's stub on the loopback, which a pod can't reach.
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

/// Whether systemd owns this machine's cgroups.
pub fn has_systemd() -> bool {
    // From another PID namespace, systemd would take our PID for some other process's.
    fs::read("/proc/1/comm").is_ok_and(|name| name == b"systemd\n")
        && Path::new("/run/systemd/system").exists()
}

/// Version 2 of the format, which containerd reads from 1.6 on.
pub fn containerd_config(cluster: &Cluster) -> Result<String> {
    // A JSON string is also a TOML string.
    let root = json!(cluster.containerd_root);
    let (plugins, networks) = (
        json!(cluster.tools.path(tools::CNI)?),
        json!(cluster.layout.config("cni")),
    );
    let (pause, state, socket) = (
        images::PAUSE,
        cluster.containerd_state(),
        cluster.containerd_socket(),
    );
    let systemd = has_systemd();
    Ok(format!(
        r#"version = 2
root = {root}
state = "{state}"
grpc = {{ address = "{socket}" }}
imports = []
# Otherwise it runs on without, as after a start with a full disk.
required_plugins = ["io.containerd.grpc.v1.cri"]
# It would create /opt/containerd.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Where root lacks CAP_SYS_RESOURCE, as in many CI machines, lowering the score would fail every pod.
restrict_oom_score_adj = true
cni = {{ bin_dir = {plugins}, conf_dir = {networks} }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = {systemd} }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.alternate]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = {systemd} }}
"#
    ))
}

/// Tells the runtime this node's share of the pods' range. Until then the node isn't Ready.
pub async fn use_pod_ranges(cluster: &Cluster, own: &[IpNet]) -> Result<()> {
    let path = cluster.layout.config("cni/10-plimsoll.conflist");
    if fs::read_to_string(&path).is_ok_and(|old| {
        own.iter()
            .any(|range| !old.contains(&json!(range).to_string()))
    }) {
        // The bridge has an address of the old range, and the plugin would refuse it. It may not
        // exist.
        let _ = cluster
            .tools
            .run("ip", &format!("link delete {BRIDGE}"), "")
            .await;
    }
    write_cni_config(cluster, own)
}

pub fn write_cni_config(cluster: &Cluster, own: &[IpNet]) -> Result<()> {
    let path = cluster.layout.config("cni/10-plimsoll.conflist");
    cluster
        .layout
        .write(&path, &format!("{:#}\n", cni_config(cluster, own)))
}

fn cni_config(cluster: &Cluster, own: &[IpNet]) -> Value {
    let ranges: Vec<_> = own.iter().map(|range| json!([{"subnet": range}])).collect();
    let routes: Vec<_> = own
        .iter()
        .zip(["0.0.0.0/0", "::/0"])
        .map(|(_, all)| json!({"dst": all}))
        .collect();
    // A reboot frees every address.
    let taken = if cluster.is_lasting() {
        "/run/plimsoll/addresses"
    } else {
        "/var/lib/cni/networks"
    };
    json!({"cniVersion": "1.0.0", "name": "plimsoll", "plugins": [
        {"type": "bridge", "bridge": BRIDGE, "isGateway": true, "hairpinMode": true,
         "ipam": {"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": taken}},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]})
}

pub fn node_config(cluster: &Cluster) -> Value {
    let layout = &cluster.layout;
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", cluster.containerd_socket()),
        "cgroupDriver": if has_systemd() { "systemd" } else { "cgroupfs" },
        // The join made a worker's. Another of its name would have dead tokens, and so no Services
        // or DNS.
        "registerNode": cluster.is_control_plane(),
        "failSwapOn": false,
        "maxPods": 250,
        "kubeAPIQPS": CLIENT_QPS,
        "kubeAPIBurst": CLIENT_QPS,
        "clusterDNS": [cluster.dns_address()],
        "clusterDomain": "cluster.local",
        "staticPodPath": layout.file("manifests"),
        "authentication": {"x509": {"clientCAFile": layout.pki("ca.crt")}},
        "tlsCertFile": layout.pki("node-serving.pem"),
        "tlsPrivateKeyFile": layout.pki("node-serving.pem"),
    });
    if !cluster.is_lasting() {
        keep_to_a_sandbox(&mut config, layout);
    } else if Path::new(RESOLVED).exists() {
        config["resolvConf"] = json!(RESOLVED);
    }
    config
}

pub fn keep_to_a_sandbox(config: &mut Value, layout: &Layout) {
    // kubelet creates this folder, by default in the host's /usr.
    config["volumePluginDir"] = json!(layout.file("volume-plugins"));
    // The disk is the host's, and may well be nearly full. Loaded images could not be pulled again.
    config["evictionHard"] = json!({"memory.available": "100Mi"});
    config["imageGCHighThresholdPercent"] = json!(100);
}

pub fn node_args(cluster: &Cluster) -> Vec<String> {
    let mut args = flags(&[
        ("config", &cluster.layout.config("node.yaml")),
        ("config-dir", &cluster.layout.config("node.d")),
        ("kubeconfig", &cluster.layout.kubeconfig("node")),
        ("node-ip", &cluster.node.each(|family| family.node)),
        ("hostname-override", &cluster.node.name),
    ]);
    args.extend(cluster.node_args.iter().cloned());
    args
}
