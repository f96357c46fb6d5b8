//! Checking that a machine can run a node. All problems are reported at once.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use plimsoll_model::Version;
use serde_json::Value;

use super::args::IdentityArgs;
use crate::api::{items, text};
use crate::config::{
    API_PORT, BALANCER_PORT, DNS_HEALTH_PORT, ETCD_CLIENT_PORT, ETCD_HEALTH_PORT, ETCD_PEER_PORT,
    JOIN_PORT, LOOPBACK, METRICS_PORT, NODE_HEALTH_PORT, NodeRole, PROXY_HEALTH_PORT, Part, Tools,
    validate_node_name,
};
use crate::network::setup::{POD_ROUTES, SERVICE_ROUTES};
use crate::parts::runtime::BRIDGE;
use crate::util::joined;
use crate::versions::{local, skew};

const NODE_PORTS: [u16; 6] = [
    BALANCER_PORT,
    NODE_HEALTH_PORT,
    10249, // kube-proxy's metrics
    10250, // the node agent
    PROXY_HEALTH_PORT,
    DNS_HEALTH_PORT,
];
const CONTROL_PLANE_PORTS: [u16; 8] = [
    ETCD_CLIENT_PORT,
    ETCD_PEER_PORT,
    ETCD_HEALTH_PORT,
    API_PORT,
    JOIN_PORT,
    10257, // the controllers
    10259, // the scheduler
    METRICS_PORT,
];
/// The parts of a host that was just killed may not have released their ports yet.
const PORT_TIMEOUT: Duration = Duration::from_secs(2);

/// What a node requires of its machine.
pub struct Requirements<'a> {
    pub role: NodeRole,
    /// The parts that run with upstream's program.
    pub upstream: &'a [Part],
    /// The node's addresses, which the machine must have.
    pub addresses: &'a [IpAddr],
    /// The ranges of pods and Services, which must not overlap the machine's networks.
    pub ranges: &'a [IpNet],
    /// A node that must be on the same link.
    pub neighbour: Option<IpAddr>,
    /// The value of `--kubernetes`.
    pub wanted: Option<Version>,
    /// The version of Kubernetes that the node ran before.
    pub recorded: Option<Version>,
}

/// The programs that a node is about to run.
pub struct Programs {
    pub tools: Tools,
    pub kubernetes: Version,
}

/// Checks the machine, and returns the programs that the node needs.
pub fn check(required: &Requirements) -> Result<Programs> {
    if let (Some(wanted), Some(recorded)) = (required.wanted, required.recorded) {
        skew::check_start(recorded, wanted)?;
    }
    let version = required.wanted.max(required.recorded);
    let mut problems = Vec::new();
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        problems.push("it needs root: run it with sudo".to_owned());
    }
    let tools = Tools::for_node(required.role, required.upstream, &[], version);
    if let Err(missing) = &tools {
        problems.push(missing.describe("  "));
    }
    problems.extend(cgroup_problems());
    if is_root {
        problems.extend(kernel_problems());
    }
    for address in required.addresses {
        if !is_local(address) {
            problems.push(format!(
                "{address}, the node's address, isn't on this machine"
            ));
        }
    }
    problems.extend(port_problem(required.role));
    problems.extend(route_problems(required).unwrap_or_default());
    ensure!(
        problems.is_empty(),
        "this machine can't run a node yet:\n- {}",
        problems.join("\n- ")
    );
    let tools = tools?;
    let kubernetes = local::kubernetes(&tools, required.role, required.wanted, required.recorded)?;
    Ok(Programs { tools, kubernetes })
}

/// The node's name and addresses, with the defaults filled in. The default address is the one from
/// which the machine reaches `toward`.
pub fn resolve_identity(
    given: &IdentityArgs,
    toward: Option<IpAddr>,
) -> Result<(String, Vec<IpAddr>)> {
    let name = match &given.node_name {
        Some(name) => name.clone(),
        None => {
            let uname = rustix::system::uname();
            validate_node_name(&uname.nodename().to_string_lossy().to_lowercase())
                .context("give --node-name, since the host's won't do")?
        }
    };
    if !given.node_ip.is_empty() {
        return Ok((name, given.node_ip.clone()));
    }
    // Connecting a datagram socket sends nothing. The fallback is reserved for documentation, so it
    // stands for the default route.
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let routed = socket.connect((toward.unwrap_or([203, 0, 113, 1].into()), 9));
    routed.context("give --node-ip, since no route tells this machine's IPv4 address")?;
    Ok((name, vec![socket.local_addr()?.ip()]))
}

/// Whether this machine has the address.
pub fn is_local(address: &IpAddr) -> bool {
    UdpSocket::bind((*address, 0)).is_ok()
}

fn cgroup_problems() -> Vec<String> {
    let unified = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok();
    let is_enabled = |name: &str| match &unified {
        Some(listed) => listed
            .split_whitespace()
            .any(|controller| controller == name),
        None => Path::new("/sys/fs/cgroup").join(name).exists(),
    };
    ["cpu", "memory", "pids"]
        .into_iter()
        .filter(|name| !is_enabled(name))
        .map(|name| format!("the cgroup controller {name} isn't enabled"))
        .collect()
}

/// These checks need root.
fn kernel_problems() -> Vec<String> {
    // It returns `None` if the program isn't installed.
    let run = |name, args| Some(Tools::find(&[name], &[]).ok()?.run_blocking(name, args, ""));
    let mut problems = Vec::new();
    let file_systems = fs::read_to_string("/proc/filesystems").unwrap_or_default();
    if !file_systems.contains("\toverlay\n") && !matches!(run("modprobe", "overlay"), Some(Ok(_))) {
        problems.push("the kernel has no overlay file system".into());
    }
    if let Some(Err(error)) = run("nft", "list tables") {
        problems.push(format!("nftables doesn't work: {error:#}"));
    }
    problems
}

fn port_problem(role: NodeRole) -> Option<String> {
    let mut ports = NODE_PORTS.to_vec();
    if role == NodeRole::ControlPlane {
        ports.extend(CONTROL_PLANE_PORTS);
    }
    let is_taken = |&port: &u16| {
        let fails = |address: IpAddr| TcpListener::bind((address, port)).is_err();
        fails(LOOPBACK) || fails(Ipv4Addr::UNSPECIFIED.into())
    };
    let began = Instant::now();
    loop {
        let taken = joined(ports.iter().copied().filter(is_taken), ", ");
        if taken.is_empty() {
            return None;
        }
        if began.elapsed() > PORT_TIMEOUT {
            return Some(format!(
                "these TCP ports are in use: {taken}. Is another Kubernetes or etcd running?"
            ));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn route_problems(required: &Requirements) -> Result<Vec<String>> {
    let tools = Tools::find(&["ip"], &[])?;
    let ip = |args: &str| -> Result<Value> {
        let output = tools.run_blocking("ip", &format!("-j {args}"), "")?;
        Ok(serde_json::from_str(&output)?)
    };
    let mut problems = Vec::new();
    for route in items(&ip("route show")?) {
        let is_ours = route["dev"] == BRIDGE
            || [POD_ROUTES, SERVICE_ROUTES].contains(&text(&route["protocol"]));
        let network = match text(&route["dst"]).parse::<IpNet>() {
            Ok(network) if !is_ours => network,
            _ => continue,
        };
        // A route that is wider than our range matters only if it is a network of the machine
        // itself. Otherwise it is a VPN's or a site's catch-all, and our more specific routes win.
        let is_on_link = route["gateway"].is_null() && network.prefix_len() >= 8;
        for range in required.ranges {
            if range.contains(&network) || is_on_link && network.contains(range) {
                problems.push(format!(
                    "{range} overlaps this machine's network {network}: see --pod-cidr and \
                     --service-cidr"
                ));
            }
        }
    }
    if let Some(neighbour) = required.neighbour
        && let Some(gateway) = ip(&format!("route get {neighbour}"))?[0]["gateway"].as_str()
    {
        problems.push(format!(
            "{neighbour} is behind the router {gateway}, and all nodes must be on one link"
        ));
    }
    Ok(problems)
}
