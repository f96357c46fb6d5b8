//! A lasting node's network: forwarding, the way out for pods, and a route to each other node's pods.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use plimsoll_api::{Client, Event};
use serde_json::Value;

use crate::cluster::{Cluster, Family, LOCAL_DNS};
use crate::objects::{items, text};
use crate::parts::node::{BRIDGE, use_pod_ranges};
use crate::tools::Tools;

/// These mark our routes, to other nodes' pods and to Services.
pub const POD_ROUTES: &str = "112";
pub const SERVICE_ROUTES: &str = "113";
/// Something else may flush the routes, such as a link that goes down.
const RESYNC: Duration = Duration::from_secs(10);

pub fn set(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value).with_context(|| format!("cannot set net/{name}"))
}

/// Whether traffic between pods on one bridge passes the firewall, as Services need, where the kernel can do that.
pub fn filter_bridges(value: &str) -> Result<()> {
    let names = ["bridge/bridge-nf-call-iptables", "bridge/bridge-nf-call-ip6tables"];
    names.iter().filter(|_| Path::new("/proc/sys/net/bridge").exists()).try_for_each(|name| set(name, value))
}

/// It can be repeated while pods run.
pub fn prepare(cluster: &Cluster) -> Result<()> {
    let tools = &cluster.tools;
    set("ipv4/ip_forward", "1")?;
    filter_bridges("1")?;
    if cluster.node.ipv6.is_some() {
        // With forwarding on, 1 would mean that the machine loses the routes that its router advertises.
        let uplinks = fs::read_dir("/proc/sys/net/ipv6/conf")?.flatten().filter(|link| {
            let is_ours = ["all", "default", BRIDGE, "veth"]
                .iter()
                .any(|name| link.file_name().to_string_lossy().starts_with(name));
            !is_ours && fs::read(link.path().join("accept_ra")).is_ok_and(|value| value == b"1\n")
        });
        uplinks.into_iter().try_for_each(|link| fs::write(link.path().join("accept_ra"), "2"))?;
        set("ipv6/conf/all/forwarding", "1")?;
    }
    tools.run("ip", &format!("address replace {LOCAL_DNS}/32 dev lo scope host"), "")?;
    let mut rules = "add table inet plimsoll\nflush table inet plimsoll\n\
                     add chain inet plimsoll out { type nat hook postrouting priority 100; }\n"
        .to_owned();
    for (family @ Family { node, pods, services }, ip) in cluster.node.families().zip(["ip", "ip6"]) {
        // One rule for all pods: the bridge plugin's own masquerading would run iptables for each.
        rules += &format!("add rule inet plimsoll out {ip} saddr {pods} {ip} daddr != {pods} masquerade\n");
        // With no default route, a connection to a Service would fail before kube-proxy's rules saw it.
        if tools.run("ip", &format!("route get {}", family.api_service()), "").is_err() {
            tools.run("ip", &format!("route replace {services} dev lo src {node} proto {SERVICE_ROUTES}"), "")?;
        }
    }
    tools.run("nft", "-f -", &rules)?;
    // Docker has all forwarded packets dropped.
    if tools.run("iptables", "-w -S FORWARD", "").is_ok_and(|rules| rules.contains("-P FORWARD DROP")) {
        for rule in forward_rules(cluster) {
            let change = |how| tools.run("iptables", &format!("-w {how} {rule}"), "");
            change("-C").or_else(|_| change("-I"))?;
        }
    }
    Ok(())
}

fn forward_rules(cluster: &Cluster) -> [String; 2] {
    ["-s", "-d"].map(|end| format!("FORWARD {end} {} -m comment --comment plimsoll -j ACCEPT", cluster.node.ipv4.pods))
}

/// Undoes all but the kernel's settings, on which others may have come to rely. What isn't there is passed over.
pub fn remove(cluster: &Cluster) {
    let mut commands =
        vec![("ip", format!("link delete {BRIDGE}")), ("ip", format!("address delete {LOCAL_DNS}/32 dev lo"))];
    for version in ["-4", "-6"] {
        commands.extend([POD_ROUTES, SERVICE_ROUTES].map(|mark| ("ip", format!("{version} route flush proto {mark}"))));
    }
    commands.extend(
        ["inet plimsoll", "ip kube-proxy", "ip6 kube-proxy"].map(|table| ("nft", format!("delete table {table}"))),
    );
    commands.extend(forward_rules(cluster).map(|rule| ("iptables", format!("-w -D {rule}"))));
    commands.iter().for_each(|(program, args)| drop(cluster.tools.run(program, args, "")));
}

/// Each of a node's ranges, with the node's address in that family.
type Routes = BTreeMap<IpNet, Option<IpAddr>>;

fn routes_to(node: &Value, families: &[Family]) -> (String, Routes) {
    let internal = items(&node["status"]["addresses"]).iter().filter(|address| address["type"] == "InternalIP");
    let addresses: Vec<IpAddr> = internal.filter_map(|address| text(&address["address"]).parse().ok()).collect();
    let ranges = items(&node["spec"]["podCIDRs"]).iter().filter_map(|range| text(range).parse::<IpNet>().ok());
    let ranges = ranges.filter(|range| families.iter().any(|family| family.pods.contains(range)));
    let route = |range: IpNet| (range, addresses.iter().copied().find(|it| it.is_ipv4() == range.addr().is_ipv4()));
    (text(&node["metadata"]["name"]).into(), ranges.map(route).collect())
}

/// Follows the Nodes, for this node's own range and the routes to the others'.
pub async fn follow(cluster: &Cluster, client: &Client) {
    let families: Vec<_> = cluster.node.families().copied().collect();
    let decode = |json: &[u8]| serde_json::from_slice(json).map(|node| routes_to(&node, &families));
    let (mut watch, mut nodes) = (client.watch_with("/api/v1/nodes", decode), None::<BTreeMap<String, Routes>>);
    let mut resync = tokio::time::interval(RESYNC);
    loop {
        let has_changed = tokio::select! {
            event = watch.next() => match (event, &mut nodes) {
                (Event::Changed((name, routes)), Some(nodes)) => nodes.insert(name, routes.clone()) != Some(routes),
                (Event::Deleted((name, _)), Some(nodes)) => nodes.remove(&name).is_some(),
                (Event::Listed(all), nodes) => {
                    *nodes = Some(all.into_iter().collect());
                    true
                }
                _ => false,
            },
            _ = resync.tick() => true,
        };
        if let Some(nodes) = nodes.as_ref().filter(|_| has_changed)
            && let Err(error) = apply(cluster, nodes)
        {
            tracing::warn!("cannot route to every node's pods, for which all nodes must be on one link: {error:#}");
        }
    }
}

fn apply(cluster: &Cluster, nodes: &BTreeMap<String, Routes>) -> Result<()> {
    if let Some(own) = nodes.get(&cluster.node.name).filter(|own| !own.is_empty()) {
        use_pod_ranges(cluster, &own.keys().copied().collect::<Vec<_>>())?;
    }
    let others = nodes.iter().filter(|(name, _)| **name != cluster.node.name).flat_map(|(_, routes)| routes);
    let wanted: Routes = others.filter(|(_, via)| via.is_some()).map(|(range, via)| (*range, *via)).collect();
    let present = present(&cluster.tools, cluster.node.families().count())?;
    let stale = present.keys().filter(|range| !wanted.contains_key(range));
    let mut script: String = stale.map(|range| format!("route delete {range} proto {POD_ROUTES}\n")).collect();
    for (range, via) in wanted.iter().filter(|(range, via)| present.get(range) != Some(via)) {
        script.extend(via.map(|via| format!("route replace {range} via {via} proto {POD_ROUTES}\n")));
    }
    if script.is_empty() { Ok(()) } else { cluster.tools.run("ip", "-force -batch -", &script).map(drop) }
}

fn present(tools: &Tools, families: usize) -> Result<Routes> {
    let mut routes = Routes::new();
    for version in &["-4", "-6"][..families] {
        let listed: Value =
            serde_json::from_str(&tools.run("ip", &format!("-j {version} route show proto {POD_ROUTES}"), "")?)?;
        let route = |route: &Value| Some((text(&route["dst"]).parse().ok()?, text(&route["gateway"]).parse().ok()));
        routes.extend(items(&listed).iter().filter_map(route));
    }
    Ok(routes)
}
