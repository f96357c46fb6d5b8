//! The addresses, links and routes of a sandbox and its nodes.
//!
//! Nodes are numbered from 0, and each one's name and addresses follow from its number.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use plimsoll_host::config::{HostConfig, HostSettings, IpFamily, LOCAL_DNS};
use plimsoll_host::util::sysctl;

/// The number of the namespace that holds several nodes, and acts as their switch and router.
pub const SWITCH: u8 = 253;
/// The interface that slirp4netns creates.
pub const UPLINK: &str = "tap0";

pub fn node_name(number: u8) -> String {
    if number == SWITCH {
        "sandbox".into()
    } else {
        format!("node{number}")
    }
}

pub fn address(number: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, number + 1).into()
}

fn address6(number: u8) -> IpAddr {
    Ipv6Addr::new(0xfd00, 0x192, 2, 0, 0, 0, 0, u16::from(number) + 1).into()
}

/// The settings of node0.
pub fn first_node(dual_stack: bool, cert_lifetime: Duration) -> HostSettings {
    let v4 = |second| IpNet::new_assert(Ipv4Addr::new(10, second, 0, 0).into(), 16);
    let v6 = |third, size| {
        IpNet::new_assert(
            Ipv6Addr::new(0xfd00, 0x10, third, 0, 0, 0, 0, 0).into(),
            size,
        )
    };
    let ipv6 = dual_stack.then(|| IpFamily {
        node: address6(0),
        pods: v6(0x244, 56),
        services: v6(0x96, 112),
    });
    HostSettings::first(
        IpFamily {
            node: address(0),
            pods: v4(244),
            services: v4(96),
        },
        ipv6,
        cert_lifetime,
    )
}

/// The same settings with the name and addresses of another node.
pub fn renumbered(settings: &HostSettings, number: u8) -> HostSettings {
    let ipv4 = IpFamily {
        node: address(number),
        ..settings.ipv4
    };
    let ipv6 = settings.ipv6.map(|family| IpFamily {
        node: address6(number),
        ..family
    });
    HostSettings {
        name: node_name(number),
        ipv4,
        ipv6,
        ..settings.clone()
    }
}

/// Sets up the sandbox's own network. Call it in the new network namespace, once that has its own
/// /proc.
pub fn set_up(config: &HostConfig, is_switch: bool) -> Result<()> {
    // A new namespace may inherit the machine's values.
    sysctl::set_net("ipv4/ip_forward", "1")?;
    sysctl::filter_bridges(!is_switch)?;
    if config.node.ipv6.is_some() {
        sysctl::set_net("ipv6/conf/all/forwarding", "1")?;
    }
    configure_kernel(&config.node)?;

    // With one node, eth0 is a bridge with no ports, so what is routed to it goes nowhere. That
    // keeps stray traffic for pods and Services from leaving. Offline, it also provides the default
    // route that Kubernetes looks for.
    let mac = if is_switch {
        "address 02:00:00:00:00:fe "
    } else {
        ""
    };
    let mut script = format!("link add eth0 {mac}type bridge\n");
    script += &address_commands(&config.node);
    for (IpFamily { pods, services, .. }, first_node) in
        config.node.families().zip([address(0), address6(0)])
    {
        let via = if is_switch {
            format!("via {first_node} ")
        } else {
            String::new()
        };
        script += &format!("route add {pods} dev eth0\nroute add {services} {via}dev eth0\n");
    }
    if is_switch {
        script += &format!("route add {LOCAL_DNS} via {}\n", address(0));
    }
    let is_offline = config.outside_dns.is_none();
    if is_offline {
        script += "route add default dev eth0\n";
    }
    config.tools.run_blocking("ip", "-batch -", &script)?;

    if !is_offline {
        // One rule covers all pods. The bridge plugin's own masquerading would run iptables for
        // each pod.
        let rules = format!(
            "add table ip plimsoll
             add chain ip plimsoll out {{ type nat hook postrouting priority 100; }}
             add rule ip plimsoll out oifname {UPLINK} masquerade\n"
        );
        config.tools.run_blocking("nft", "-f -", &rules)?;
    }
    Ok(())
}

/// Sets up the network of one of several nodes, once it is plugged in. `plimsoll up` does the rest.
pub fn set_up_machine(switch: &HostConfig, node: &HostSettings) -> Result<()> {
    configure_kernel(node)?;
    let mut script = address_commands(node);
    for family in switch.node.families() {
        script += &format!("route add default via {}\n", family.node);
    }
    switch.tools.run_blocking("ip", "-batch -", &script)?;
    Ok(())
}

/// Sets the host name, and turns IPv6 on if the node has it.
fn configure_kernel(node: &HostSettings) -> Result<()> {
    rustix::system::sethostname(node.name.as_bytes())?;
    if node.ipv6.is_some() {
        sysctl::set_net("ipv6/conf/all/disable_ipv6", "0")?;
        sysctl::set_net("ipv6/conf/default/accept_dad", "0")?;
    }
    Ok(())
}

/// The commands for `ip` that bring the links up, and give eth0 its addresses.
fn address_commands(node: &HostSettings) -> String {
    let mut script = String::from("link set lo up\nlink set eth0 up\n");
    for (family, suffix) in node.families().zip(["24", "64 nodad"]) {
        script += &format!("address add {}/{suffix} dev eth0\n", family.node);
    }
    script
}

/// Connects the machine whose first process is `pid` to the switch. The switch's port is named
/// after the node.
pub async fn plug(switch: &HostConfig, number: u8, pid: u32) -> Result<()> {
    let name = node_name(number);
    // The MAC address is the same after a reboot, because the other nodes have cached it.
    let mac = format!("02:00:00:00:00:{:02x}", number + 1);
    let script = format!(
        "link add {name} type veth peer name eth0 address {mac} netns {pid}\n\
         link set {name} master eth0 up\n"
    );
    switch.tools.run("ip", "-batch -", &script).await.map(drop)
}

/// Disconnects a machine from the switch, if it is connected.
pub async fn unplug(switch: &HostConfig, number: u8) {
    let args = format!("link delete {}", node_name(number));
    let _ = switch.tools.run("ip", &args, "").await;
}
