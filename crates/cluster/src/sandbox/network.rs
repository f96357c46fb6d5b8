//! The sandbox's addresses and routes, and its way out through slirp4netns.

use std::fs::{self, File};
use std::io::{Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::plan::Plan;
use super::process;
use crate::cluster::{Cluster, Family};
use crate::supervisor::log_tail;

pub const NODE_NAME: &str = "node0";
/// Where slirp4netns relays to the host's resolver.
pub const OUTSIDE_DNS: &str = "10.0.2.3";
const UPLINK: &str = "tap0";

pub fn ipv4() -> Family {
    Family {
        node: "192.0.2.1".into(),
        pods: "10.244.0.0/16".into(),
        node_pods: "10.244.0.0/22".into(),
        services: "10.96.0.0/16".into(),
        api_service: "10.96.0.1".into(),
    }
}

pub fn ipv6() -> Family {
    Family {
        node: "fd00:192:2::1".into(),
        pods: "fd00:10:244::/56".into(),
        node_pods: "fd00:10:244::/64".into(),
        services: "fd00:10:96::/112".into(),
        api_service: "fd00:10:96::1".into(),
    }
}

/// Call it in the new network namespace, with its own /proc.
pub fn set_up(cluster: &Cluster) -> Result<()> {
    rustix::system::sethostname(cluster.node_name.as_bytes())?;
    // A new namespace may inherit the host's values.
    let mut settings = vec![("ipv4/ip_forward", "1")];
    if Path::new("/proc/sys/net/bridge").exists() {
        settings.extend([("bridge/bridge-nf-call-iptables", "1"), ("bridge/bridge-nf-call-ip6tables", "1")]);
    }
    if cluster.ipv6.is_some() {
        settings.extend([("ipv6/conf/all/disable_ipv6", "0"), ("ipv6/conf/all/forwarding", "1")]);
        settings.push(("ipv6/conf/default/accept_dad", "0"));
    }
    for (name, value) in settings {
        fs::write(format!("/proc/sys/net/{name}"), value).with_context(|| format!("cannot set net/{name}"))?;
    }
    feed(Command::new(cluster.tools.path("ip")?).args(["-batch", "-"]), &routes(cluster))?;
    if cluster.outside_dns.is_some() {
        // One rule for all pods: the bridge plugin's own masquerading would run iptables for each.
        let rules = format!(
            "add table ip plimsoll
             add chain ip plimsoll out {{ type nat hook postrouting priority 100; }}
             add rule ip plimsoll out oifname {UPLINK} masquerade\n"
        );
        feed(Command::new(cluster.tools.path("nft")?).args(["-f", "-"]), &rules)?;
    }
    Ok(())
}

/// eth0 is a bridge with no ports, so what is routed to it goes nowhere. That keeps stray traffic for pods and
/// Services from leaving, and offline it is the default route that Kubernetes looks for.
fn routes(cluster: &Cluster) -> String {
    let mut script = "link set lo up\nlink add eth0 type bridge\nlink set eth0 up\n".to_owned();
    for (Family { node, pods, services, .. }, prefix) in cluster.families().zip([24, 64]) {
        script += &format!("address add {node}/{prefix} dev eth0\n");
        script += &format!("route add {pods} dev eth0\nroute add {services} dev eth0\n");
    }
    if cluster.outside_dns.is_none() {
        script += "route add default dev eth0\n";
    }
    script
}

fn feed(command: &mut Command, script: &str) -> Result<()> {
    let (input, mut writer) = pipe()?;
    writer.write_all(script.as_bytes())?;
    drop(writer);
    let output = command.stdin(input).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// slirp4netns, which stays in the host's network and turns the sandbox's packets into ordinary connections.
pub struct WayOut(Child);

impl WayOut {
    pub fn open(plan: &Plan, init: u32) -> Result<Self> {
        let log_path = plan.logs.join("slirp4netns.log");
        let log = File::create(&log_path)?;
        let (mut ready, announcer) = pipe()?;
        let mut command = Command::new(plan.cluster.tools.path("slirp4netns")?);
        // Services that listen on the host's loopback count on being out of a pod's reach.
        command.args(["--configure", "--mtu=65520", "--disable-host-loopback", "--netns-type=path"]);
        command.arg(format!("--ready-fd={}", announcer.as_raw_fd())).arg(format!("/proc/{init}/ns/net")).arg(UPLINK);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        process::tie(&mut command, vec![announcer.into()]);
        let way_out = Self(command.spawn().context("cannot run slirp4netns")?);
        drop(command);
        if ready.read(&mut [0])? == 0 {
            bail!("slirp4netns failed to start (--offline doesn't need it). Its log ends:\n{}", log_tail(&log_path, 0));
        }
        Ok(way_out)
    }
}

impl Drop for WayOut {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
