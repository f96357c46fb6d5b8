//! The settings of containerd and its CNI plugins.

use std::fs;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::images;
use crate::config::{HostConfig, tools};

/// The bridge that connects a node's pods.
pub const BRIDGE: &str = "cni0";
const CNI_CONFIG: &str = "cni/10-plimsoll.conflist";

/// containerd's configuration, in version 2 of the format, which it reads from 1.6 on.
pub fn containerd_config(config: &HostConfig) -> Result<String> {
    // A JSON string is also a TOML string.
    let root = json!(config.containerd_root);
    let plugins = json!(config.tools.path(tools::CNI)?);
    let networks = json!(config.layout.config_file("cni"));
    let pause = images::PAUSE;
    let state = config.containerd_state();
    let socket = config.containerd_socket();
    let systemd = config.uses_systemd_driver();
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

# It would take the socket /run/nri/nri.sock from the machine's other containerd.
[plugins."io.containerd.nri.v1.nri"]
disable = true

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Without CAP_SYS_RESOURCE, as on many CI machines, lowering the score would fail every pod.
restrict_oom_score_adj = true
# By default it drops each container's limit on huge pages.
disable_hugetlb_controller = false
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

/// Gives the runtime the ranges of pod addresses that this node was allocated. The node isn't Ready
/// until it has them.
pub async fn use_pod_ranges(config: &HostConfig, ranges: &[IpNet]) -> Result<()> {
    let lacks_a_range = |old: String| {
        ranges
            .iter()
            .any(|range| !old.contains(&json!(range).to_string()))
    };
    if fs::read_to_string(config.layout.config_file(CNI_CONFIG)).is_ok_and(lacks_a_range) {
        // The bridge has an address from the old range, which the plugin would refuse. The bridge
        // may not exist, so a failure is ignored.
        let _ = config
            .tools
            .run("ip", &format!("link delete {BRIDGE}"), "")
            .await;
    }
    write_cni_config(config, ranges)
}

pub fn write_cni_config(config: &HostConfig, ranges: &[IpNet]) -> Result<()> {
    let contents = format!("{:#}\n", cni_config(config, ranges));
    config
        .layout
        .write(&config.layout.config_file(CNI_CONFIG), &contents)
}

fn cni_config(config: &HostConfig, ranges: &[IpNet]) -> Value {
    let subnets: Vec<_> = ranges
        .iter()
        .map(|range| json!([{"subnet": range}]))
        .collect();
    let default_routes = ["0.0.0.0/0", "::/0"].into_iter().take(ranges.len());
    let routes: Vec<_> = default_routes.map(|all| json!({"dst": all})).collect();
    // The allocations are kept in memory, so that a reboot frees every address.
    let allocations = if config.is_lasting() {
        "/run/plimsoll/addresses"
    } else {
        "/var/lib/cni/networks"
    };
    let bridge = json!({
        "type": "bridge",
        "bridge": BRIDGE,
        "isGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "ranges": subnets, "routes": routes, "dataDir": allocations},
    });
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    json!({"cniVersion": "1.0.0", "name": "plimsoll", "plugins": [bridge, portmap]})
}
