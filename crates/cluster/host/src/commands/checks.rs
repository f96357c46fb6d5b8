//! What a machine needs before it runs a node. Every problem is named at once.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::Value;

use super::args::Identity;
use crate::cluster::{API_PORT, BALANCER_PORT, JOIN_PORT, LOOPBACK, Role, node_name};
use crate::host::network::{POD_ROUTES, SERVICE_ROUTES};
use crate::objects::{items, text};
use crate::parts::Part;
use crate::parts::node::BRIDGE;
use crate::tools::Tools;
use crate::{etcd, util};

const NODE_PORTS: [u16; 6] = [BALANCER_PORT, 10248, 10249, 10250, 10256, 10262];
const CONTROL_PLANE_PORTS: [u16; 8] = [
    etcd::CLIENT_PORT,
    etcd::PEER_PORT,
    etcd::HEALTH_PORT,
    API_PORT,
    JOIN_PORT,
    10257,
    10259,
    10261,
];
/// The parts of a host that was just killed may not have let go of their ports yet.
const PORT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Needs<'a> {
    pub role: Role,
    pub upstream: &'a [Part],
    pub addresses: &'a [IpAddr],
    /// Those of pods and Services, which no network of the machine may overlap.
    pub ranges: &'a [IpNet],
    /// A node that must be on the same link.
    pub neighbour: Option<IpAddr>,
}

impl Identity {
    /// With the defaults filled in. `toward` is where the node's traffic will go.
    pub fn resolve(&self, toward: Option<IpAddr>) -> Result<(String, Vec<IpAddr>)> {
        let host = || {
            node_name(
                &rustix::system::uname()
                    .nodename()
                    .to_string_lossy()
                    .to_lowercase(),
            )
        };
        let name = self.node_name.clone().map_or_else(host, Ok);
        let name = name.map_err(|cause| {
            anyhow::anyhow!("give --node-name, since the host's won't do: {cause}")
        })?;
        if !self.node_ip.is_empty() {
            return Ok((name, self.node_ip.clone()));
        }
        // Connecting a datagram socket sends nothing. No network has this address, so it stands for
        // the default route.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let routed = socket.connect((toward.unwrap_or([203, 0, 113, 1].into()), 9));
        routed.context("give --node-ip, since no route tells this machine's IPv4 address")?;
        Ok((name, vec![socket.local_addr()?.ip()]))
    }
}

/// Returns the programs that the node needs.
pub fn machine(needs: &Needs) -> Result<Tools> {
    let mut problems = Vec::new();
    let is_root = rustix::process::geteuid().is_root();
    problems.extend((!is_root).then(|| "it needs root: run it with sudo".to_owned()));
    let tools = Tools::for_node(needs.role, needs.upstream, &[])
        .map_err(|error| problems.push(format!("{error:#}")));
    problems.extend(kernel(is_root));
    let absent = needs.addresses.iter().filter(|address| !is_local(address));
    problems.extend(
        absent.map(|address| format!("{address}, the node's address, isn't on this machine")),
    );
    problems.extend(ports(needs.role));
    problems.extend(routes(needs).unwrap_or_default());
    ensure!(
        problems.is_empty(),
        "this machine can't run a node yet:\n- {}",
        problems.join("\n- ").replace("\nPut", "\n  Put")
    );
    tools.ok().context("programs are missing")
}

pub fn is_local(address: &IpAddr) -> bool {
    UdpSocket::bind((*address, 0)).is_ok()
}

fn kernel(is_root: bool) -> Vec<String> {
    let unified = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok();
    let has = |name: &str| match &unified {
        Some(listed) => listed.split_whitespace().any(|it| it == name),
        None => Path::new("/sys/fs/cgroup").join(name).exists(),
    };
    let lacking = ["cpu", "memory", "pids"]
        .into_iter()
        .filter(|name| !has(name));
    let mut problems: Vec<_> = lacking
        .map(|name| format!("the cgroup controller {name} isn't enabled"))
        .collect();
    let run = |name, args| {
        Tools::find(&[name], &[])
            .ok()
            .filter(|_| is_root)
            .map(|tools| tools.run_blocking(name, args, ""))
    };
    let has_overlay =
        || fs::read_to_string("/proc/filesystems").is_ok_and(|all| all.contains("\toverlay\n"));
    if is_root && !has_overlay() && run("modprobe", "overlay").is_none_or(|loaded| loaded.is_err())
    {
        problems.push("the kernel has no overlay file system".into());
    }
    problems.extend(
        run("nft", "list tables")
            .and_then(Result::err)
            .map(|error| format!("nftables doesn't work: {error:#}")),
    );
    problems
}

fn ports(role: Role) -> Option<String> {
    let wanted = NODE_PORTS.iter().chain(
        CONTROL_PLANE_PORTS
            .iter()
            .filter(|_| role == Role::ControlPlane),
    );
    let is_taken = |&&port: &&u16| {
        let fails = |address: IpAddr| TcpListener::bind((address, port)).is_err();
        fails(LOOPBACK) || fails(Ipv4Addr::UNSPECIFIED.into())
    };
    let began = Instant::now();
    loop {
        let taken = util::joined(wanted.clone().filter(is_taken), ", ");
        if taken.is_empty() || began.elapsed() > PORT_PATIENCE {
            let problem = format!(
                "these TCP ports are in use: {taken}. Is another Kubernetes or etcd running?"
            );
            return (!taken.is_empty()).then_some(problem);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn routes(needs: &Needs) -> Result<Vec<String>> {
    let tools = Tools::find(&["ip"], &[])?;
    let ask = |args: &str| {
        anyhow::Ok(serde_json::from_str::<Value>(&tools.run_blocking(
            "ip",
            &format!("-j {args}"),
            "",
        )?)?)
    };
    let mut problems = Vec::new();
    let is_ours = |route: &&Value| {
        route["dev"] == BRIDGE || [POD_ROUTES, SERVICE_ROUTES].contains(&text(&route["protocol"]))
    };
    for route in items(&ask("route show")?)
        .iter()
        .filter(|route| !is_ours(route))
    {
        // A wider one is a VPN's or a site's catch-all, and ours are more exact.
        let Ok(network) = text(&route["dst"]).parse::<IpNet>() else {
            continue;
        };
        let is_on_link = route["gateway"].is_null() && network.prefix_len() >= 8;
        for range in needs
            .ranges
            .iter()
            .filter(|range| range.contains(&network) || is_on_link && network.contains(*range))
        {
            problems.push(format!(
                "{range} overlaps this machine's network {network}: see --pod-cidr and \
                 --service-cidr"
            ));
        }
    }
    if let Some(neighbour) = needs.neighbour
        && let Some(gateway) = ask(&format!("route get {neighbour}"))?[0]["gateway"].as_str()
    {
        problems.push(format!(
            "{neighbour} is behind the router {gateway}, and all nodes must be on one link"
        ));
    }
    Ok(problems)
}
