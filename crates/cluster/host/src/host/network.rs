//! A lasting node's network: forwarding, and the way out for pods.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cluster::{Cluster, Family, LOCAL_DNS};
use crate::parts::node::BRIDGE;

/// These mark our routes, to other nodes' pods and to Services.
pub const POD_ROUTES: &str = "112";
pub const SERVICE_ROUTES: &str = "113";

pub fn set(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value)
        .with_context(|| format!("cannot set net/{name}"))
}

/// Whether traffic between pods on one bridge passes the firewall, as Services need, where the
/// kernel can do that.
pub fn filter_bridges(value: &str) -> Result<()> {
    let names = [
        "bridge/bridge-nf-call-iptables",
        "bridge/bridge-nf-call-ip6tables",
    ];
    names
        .iter()
        .filter(|_| Path::new("/proc/sys/net/bridge").exists())
        .try_for_each(|name| set(name, value))
}

/// It can be repeated while pods run.
pub fn prepare(cluster: &Cluster) -> Result<()> {
    let tools = &cluster.tools;
    set("ipv4/ip_forward", "1")?;
    filter_bridges("1")?;
    if cluster.node.ipv6.is_some() {
        // With forwarding on, 1 would mean that the machine loses the routes that its router
        // advertises.
        let uplinks = fs::read_dir("/proc/sys/net/ipv6/conf")?
            .flatten()
            .filter(|link| {
                let is_ours = ["all", "default", BRIDGE, "veth"]
                    .iter()
                    .any(|name| link.file_name().to_string_lossy().starts_with(name));
                !is_ours
                    && fs::read(link.path().join("accept_ra")).is_ok_and(|value| value == b"1\n")
            });
        uplinks
            .into_iter()
            .try_for_each(|link| fs::write(link.path().join("accept_ra"), "2"))?;
        set("ipv6/conf/all/forwarding", "1")?;
    }
    tools.run_blocking(
        "ip",
        &format!("address replace {LOCAL_DNS}/32 dev lo scope host"),
        "",
    )?;
    let mut rules = "add table inet plimsoll\nflush table inet plimsoll\nadd chain inet plimsoll \
                     out { type nat hook postrouting priority 100; }\n"
        .to_owned();
    for (
        family @ Family {
            node,
            pods,
            services,
        },
        ip,
    ) in cluster.node.families().zip(["ip", "ip6"])
    {
        // One rule for all pods: the bridge plugin's own masquerading would run iptables for each.
        rules += &format!(
            "add rule inet plimsoll out {ip} saddr {pods} {ip} daddr != {pods} masquerade\n"
        );
        // With no default route, a connection to a Service would fail before kube-proxy's rules saw
        // it.
        if tools
            .run_blocking("ip", &format!("route get {}", family.api_service()), "")
            .is_err()
        {
            tools.run_blocking(
                "ip",
                &format!("route replace {services} dev lo src {node} proto {SERVICE_ROUTES}"),
                "",
            )?;
        }
    }
    tools.run_blocking("nft", "-f -", &rules)?;
    // Docker has all forwarded packets dropped.
    if tools
        .run_blocking("iptables", "-w -S FORWARD", "")
        .is_ok_and(|rules| rules.contains("-P FORWARD DROP"))
    {
        for rule in forward_rules(cluster) {
            let change = |how| tools.run_blocking("iptables", &format!("-w {how} {rule}"), "");
            change("-C").or_else(|_| change("-I"))?;
        }
    }
    Ok(())
}

/// Call while kube-proxy is stopped. It empties a former endpoint's chain some time before it
/// deletes that, and its next run takes any endpoint's chain that exists for filled. So an endpoint
/// that returns would stay unreachable.
pub async fn remove_empty_endpoint_chains(cluster: &Cluster) {
    let nft = async |args: &str, input: &str| cluster.tools.run("nft", args, input).await;
    for (_, ip) in cluster.node.families().zip(["ip", "ip6"]) {
        // There is no table at a first start.
        let table = nft(&format!("list table {ip} kube-proxy"), "")
            .await
            .unwrap_or_default();
        let lines = || table.lines().map(str::trim);
        let empty = lines()
            .zip(lines().skip(1))
            .filter(|(_, next)| *next == "}");
        let names =
            empty.filter_map(|(line, _)| line.strip_prefix("chain endpoint-")?.strip_suffix(" {"));
        let script: String = names
            .map(|name| format!("delete chain {ip} kube-proxy endpoint-{name}\n"))
            .collect();
        // One that a Service leads to already can't be deleted alone. kube-proxy then writes all
        // its rules anew.
        if !script.is_empty()
            && nft("-f -", &script).await.is_err()
            && let Err(error) = nft(&format!("delete table {ip} kube-proxy"), "").await
        {
            tracing::warn!("cannot remove kube-proxy's empty chains: {error:#}");
        }
    }
}

fn forward_rules(cluster: &Cluster) -> [String; 2] {
    ["-s", "-d"].map(|end| {
        format!(
            "FORWARD {end} {} -m comment --comment plimsoll -j ACCEPT",
            cluster.node.ipv4.pods
        )
    })
}

/// Undoes all but the kernel's settings, on which others may have come to rely. What isn't there is
/// passed over.
pub async fn remove(cluster: &Cluster) {
    let mut commands = vec![
        ("ip", format!("link delete {BRIDGE}")),
        ("ip", format!("address delete {LOCAL_DNS}/32 dev lo")),
    ];
    for version in ["-4", "-6"] {
        commands.extend(
            [POD_ROUTES, SERVICE_ROUTES]
                .map(|mark| ("ip", format!("{version} route flush proto {mark}"))),
        );
    }
    commands.extend(
        ["inet plimsoll", "ip kube-proxy", "ip6 kube-proxy"]
            .map(|table| ("nft", format!("delete table {table}"))),
    );
    commands.extend(forward_rules(cluster).map(|rule| ("iptables", format!("-w -D {rule}"))));
    for (program, args) in commands {
        let _ = cluster.tools.run(program, &args, "").await;
    }
}
