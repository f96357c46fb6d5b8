//! The sandbox's addresses and routes, and its way out through slirp4netns.

use std::fs::File;
use std::io::{Read, pipe};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;

use super::plan::Plan;
use super::process;
use plimsoll_host::cluster::{Cluster, Family, LOCAL_DNS, Settings};
use plimsoll_host::host::network::{filter_bridges, set};
use plimsoll_host::supervisor::log_tail;

/// Where slirp4netns relays to the host's resolver.
pub const OUTSIDE_DNS: &str = "10.0.2.3";
/// The number of the namespace that holds several nodes, and is their switch and their router.
pub const HUB: u8 = 253;
const UPLINK: &str = "tap0";

pub fn node_name(number: u8) -> String {
    if number == HUB {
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

/// Those of node0.
pub fn settings(dual_stack: bool, cert_lifetime: Duration) -> Settings {
    let v4 = |second| IpNet::new_assert(Ipv4Addr::new(10, second, 0, 0).into(), 16);
    let v6 = |third, size| {
        IpNet::new_assert(
            Ipv6Addr::new(0xfd00, 0x10, third, 0, 0, 0, 0, 0).into(),
            size,
        )
    };
    let ipv6 = dual_stack.then(|| Family {
        node: address6(0),
        pods: v6(0x244, 56),
        services: v6(0x96, 112),
    });
    Settings::first(
        Family {
            node: address(0),
            pods: v4(244),
            services: v4(96),
        },
        ipv6,
        cert_lifetime,
    )
}

/// The same, with another's name and addresses.
pub fn renumbered(settings: &Settings, number: u8) -> Settings {
    let ipv4 = Family {
        node: address(number),
        ..settings.ipv4
    };
    let ipv6 = settings.ipv6.map(|family| Family {
        node: address6(number),
        ..family
    });
    Settings {
        name: node_name(number),
        ipv4,
        ipv6,
        ..settings.clone()
    }
}

/// Call it in the new network namespace, with its own /proc.
pub fn set_up(plan: &Plan) -> Result<()> {
    let (cluster, is_hub) = (&plan.cluster, plan.nodes > 1);
    // A new namespace may inherit the host's values.
    set("ipv4/ip_forward", "1")?;
    filter_bridges(if is_hub { "0" } else { "1" })?;
    cluster
        .node
        .ipv6
        .map(|_| set("ipv6/conf/all/forwarding", "1"))
        .transpose()?;
    // With one node, eth0 is a bridge with no ports, so what is routed to it goes nowhere. That
    // keeps stray traffic for pods and Services from leaving, and offline it is the default route
    // that Kubernetes looks for.
    let hardware = if is_hub {
        "address 02:00:00:00:00:fe "
    } else {
        ""
    };
    let mut script = format!("link add eth0 {hardware}type bridge\n") + &start(&cluster.node)?;
    for (Family { pods, services, .. }, first) in
        cluster.node.families().zip([address(0), address6(0)])
    {
        let via = if is_hub {
            format!("via {first} ")
        } else {
            String::new()
        };
        script += &format!("route add {pods} dev eth0\nroute add {services} {via}dev eth0\n");
    }
    if is_hub {
        script += &format!("route add {LOCAL_DNS} via {}\n", address(0));
    }
    if cluster.outside_dns.is_none() {
        script += "route add default dev eth0\n";
    }
    cluster.tools.run_blocking("ip", "-batch -", &script)?;
    if cluster.outside_dns.is_some() {
        // One rule for all pods: the bridge plugin's own masquerading would run iptables for each.
        let rules = format!(
            "add table ip plimsoll
             add chain ip plimsoll out {{ type nat hook postrouting priority 100; }}
             add rule ip plimsoll out oifname {UPLINK} masquerade\n"
        );
        cluster.tools.run_blocking("nft", "-f -", &rules)?;
    }
    Ok(())
}

/// The same for one of several nodes, once it is plugged in. The rest is for `plimsoll up` to do.
pub fn set_up_machine(hub: &Cluster, node: &Settings) -> Result<()> {
    let defaults = hub
        .node
        .families()
        .map(|family| format!("route add default via {}\n", family.node));
    hub.tools
        .run_blocking(
            "ip",
            "-batch -",
            &(start(node)? + &defaults.collect::<String>()),
        )
        .map(drop)
}

/// Sets the host name, and returns the commands that give eth0 its addresses.
fn start(node: &Settings) -> Result<String> {
    rustix::system::sethostname(node.name.as_bytes())?;
    if node.ipv6.is_some() {
        set("ipv6/conf/all/disable_ipv6", "0")?;
        set("ipv6/conf/default/accept_dad", "0")?;
    }
    let addresses = node
        .families()
        .zip(["24", "64 nodad"])
        .map(|(it, rest)| format!("address add {}/{rest} dev eth0\n", it.node));
    Ok("link set lo up\nlink set eth0 up\n".to_owned() + &addresses.collect::<String>())
}

/// Gives the machine whose first process is `pid` a port of the hub, under the node's name.
pub async fn plug(hub: &Cluster, number: u8, pid: u32) -> Result<()> {
    // The same hardware address after a reboot, as the others remember it.
    let (name, hardware) = (
        node_name(number),
        format!("02:00:00:00:00:{:02x}", number + 1),
    );
    let script = format!(
        "link add {name} type veth peer name eth0 address {hardware} netns {pid}\nlink set {name} \
         master eth0 up\n"
    );
    hub.tools.run("ip", "-batch -", &script).await.map(drop)
}

pub async fn unplug(hub: &Cluster, number: u8) {
    // It may be gone already.
    let _ = hub
        .tools
        .run("ip", &format!("link delete {}", node_name(number)), "")
        .await;
}

/// slirp4netns, which stays in the host's network and turns the sandbox's packets into ordinary
/// connections.
pub struct WayOut(Child);

impl WayOut {
    pub fn open(plan: &Plan, init: u32) -> Result<Self> {
        let log_path = plan.logs.join("slirp4netns.log");
        let log = File::create(&log_path)?;
        let (mut ready, announcer) = pipe()?;
        let mut command = Command::new(plan.cluster.tools.path("slirp4netns")?);
        // Services that listen on the host's loopback count on being out of a pod's reach.
        command.args([
            "--configure",
            "--mtu=65520",
            "--disable-host-loopback",
            "--netns-type=path",
        ]);
        command
            .arg(format!("--ready-fd={}", announcer.as_raw_fd()))
            .arg(format!("/proc/{init}/ns/net"))
            .arg(UPLINK);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        process::tie(&mut command, vec![announcer.into()]);
        let way_out = Self(command.spawn().context("cannot run slirp4netns")?);
        drop(command);
        if ready.read(&mut [0])? == 0 {
            bail!(
                "slirp4netns failed to start (--offline doesn't need it). Its log ends:\n{}",
                log_tail(&log_path, 0)
            );
        }
        Ok(way_out)
    }
}

impl Drop for WayOut {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
