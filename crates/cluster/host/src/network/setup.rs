//! Preparing a machine's network for pods: forwarding, masquerading and the address for DNS.

use std::fs;

use anyhow::Result;

use crate::config::{HostConfig, IpFamily, LOCAL_DNS};
use crate::parts::runtime::BRIDGE;
use crate::util::sysctl;

/// The protocol number that marks our routes to other nodes' pods.
pub const POD_ROUTES: &str = "112";
/// The protocol number that marks our routes to Services.
pub const SERVICE_ROUTES: &str = "113";

/// Sets up the network, before the async runtime starts. It is safe to repeat while pods run.
pub fn prepare(config: &HostConfig) -> Result<()> {
    sysctl::set_net("ipv4/ip_forward", "1")?;
    sysctl::filter_bridges(true)?;
    if config.node.ipv6.is_some() {
        keep_accepting_router_advertisements()?;
        sysctl::set_net("ipv6/conf/all/forwarding", "1")?;
    }
    let ip = |args: String| config.tools.run_blocking("ip", &args, "");
    ip(format!("address replace {LOCAL_DNS}/32 dev lo scope host"))?;
    for family @ IpFamily { node, services, .. } in config.node.families() {
        // With no default route, a connection to a Service would fail before kube-proxy's rules saw
        // it.
        if ip(format!("route get {}", family.api_service())).is_err() {
            ip(format!(
                "route replace {services} dev lo src {node} proto {SERVICE_ROUTES}"
            ))?;
        }
    }
    config
        .tools
        .run_blocking("nft", "-f -", &masquerade_rules(config))?;
    allow_forwarding(config)
}

/// Once forwarding is on, an interface with `accept_ra` at 1 loses the routes that its router
/// advertises. At 2 it keeps them.
fn keep_accepting_router_advertisements() -> Result<()> {
    for interface in fs::read_dir("/proc/sys/net/ipv6/conf")?.flatten() {
        let name = interface.file_name().to_string_lossy().into_owned();
        let is_uplink = !["all", "default", BRIDGE, "veth"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        let setting = interface.path().join("accept_ra");
        if is_uplink && fs::read(&setting).is_ok_and(|value| value == b"1\n") {
            fs::write(setting, "2")?;
        }
    }
    Ok(())
}

/// One rule covers all pods. The bridge plugin's own masquerading would run iptables for each pod.
fn masquerade_rules(config: &HostConfig) -> String {
    let mut rules = String::from(
        "add table inet plimsoll\n\
         flush table inet plimsoll\n\
         add chain inet plimsoll out { type nat hook postrouting priority 100; }\n",
    );
    for (IpFamily { pods, .. }, ip) in config.node.families().zip(["ip", "ip6"]) {
        rules += &format!(
            "add rule inet plimsoll out {ip} saddr {pods} {ip} daddr != {pods} masquerade\n"
        );
    }
    rules
}

/// Lets pods' traffic through where iptables drops forwarded packets, as it does with Docker.
fn allow_forwarding(config: &HostConfig) -> Result<()> {
    let iptables = |args: &str| config.tools.run_blocking("iptables", args, "");
    if iptables("-w -S FORWARD").is_ok_and(|rules| rules.contains("-P FORWARD DROP")) {
        for rule in forward_rules(config) {
            if iptables(&format!("-w -C {rule}")).is_err() {
                iptables(&format!("-w -I {rule}"))?;
            }
        }
    }
    Ok(())
}

fn forward_rules(config: &HostConfig) -> [String; 2] {
    ["-s", "-d"].map(|end| {
        format!(
            "FORWARD {end} {} -m comment --comment plimsoll -j ACCEPT",
            config.node.ipv4.pods
        )
    })
}

/// Removes the node's interfaces, routes and rules, and skips any that are missing. The kernel's
/// settings stay, since other programs may have come to rely on them.
pub async fn remove(config: &HostConfig) {
    let run = async |program, args: String| {
        let _ = config.tools.run(program, &args, "").await;
    };
    run("ip", format!("link delete {BRIDGE}")).await;
    run("ip", format!("address delete {LOCAL_DNS}/32 dev lo")).await;
    for version in ["-4", "-6"] {
        for protocol in [POD_ROUTES, SERVICE_ROUTES] {
            run("ip", format!("{version} route flush proto {protocol}")).await;
        }
    }
    for table in ["inet plimsoll", "ip kube-proxy", "ip6 kube-proxy"] {
        run("nft", format!("delete table {table}")).await;
    }
    for rule in forward_rules(config) {
        run("iptables", format!("-w -D {rule}")).await;
    }
}
