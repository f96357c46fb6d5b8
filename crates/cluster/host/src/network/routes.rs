//! Watching the Nodes, to learn this node's range of pod addresses and to keep a route to every
//! other node's.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use plimsoll_api::{Client, WatchEvent};
use serde::Deserialize;

use super::setup::POD_ROUTES;
use crate::config::{HostConfig, IpFamily, Tools};
use crate::parts::runtime;

/// Routes are checked this often, because something else may flush them, such as a link that goes
/// down.
const RESYNC: Duration = Duration::from_secs(10);

/// Ranges of pod addresses, each with its node's address in that family, if the Node has one.
type Routes = BTreeMap<IpNet, Option<IpAddr>>;

/// Only the fields in use are decoded, so that nothing else in a Node can make it unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

/// Keeps the routes up to date for as long as it is polled. `client` must be allowed to list Nodes.
pub async fn follow_routes(config: &HostConfig, client: &Client) {
    let families: Vec<_> = config.node.families().copied().collect();
    let decode = |json: &[u8]| plimsoll_api::decode(json).map(|node| routes_to(node, &families));
    let mut watch = client.watch_with("/api/v1/nodes", decode);
    // It is `None` until the first list, so that no route is deleted before that.
    let mut nodes = None;
    let mut resync = tokio::time::interval(RESYNC);
    loop {
        let has_changed = tokio::select! {
            event = watch.next() => update(&mut nodes, event),
            _ = resync.tick() => true,
        };
        if let Some(nodes) = nodes.as_ref().filter(|_| has_changed)
            && let Err(error) = apply(config, nodes, watch.unreadable().is_empty()).await
        {
            tracing::warn!(
                "cannot route to every node's pods, for which all nodes must be on one link: \
                 {error:#}"
            );
        }
    }
}

/// Applies a watch event, and returns whether the routes may have changed.
fn update(
    nodes: &mut Option<BTreeMap<String, Routes>>,
    event: WatchEvent<(String, Routes)>,
) -> bool {
    match (event, nodes) {
        (WatchEvent::Listed(all), nodes) => {
            *nodes = Some(all.into_iter().collect());
            true
        }
        (WatchEvent::Changed((name, routes)), Some(nodes)) => {
            nodes.insert(name, routes.clone()) != Some(routes)
        }
        (WatchEvent::Deleted((name, _)), Some(nodes)) => nodes.remove(&name).is_some(),
        (_, None) => false,
    }
}

/// A Node's name, and the routes to those of its pod ranges that lie within the cluster's.
fn routes_to(node: Node, families: &[IpFamily]) -> (String, Routes) {
    let addresses: Vec<IpAddr> = node
        .status
        .addresses
        .iter()
        .filter(|address| address.r#type == "InternalIP")
        .filter_map(|address| address.address.parse().ok())
        .collect();
    let mut routes = Routes::new();
    for range in node
        .spec
        .pod_cidrs
        .iter()
        .filter_map(|range| range.parse::<IpNet>().ok())
    {
        if families.iter().any(|family| family.pods.contains(&range)) {
            let is_same_family = |address: &IpAddr| address.is_ipv4() == range.addr().is_ipv4();
            // The API accepts a range with host bits set, and the kernel doesn't.
            routes.insert(
                range.trunc(),
                addresses.iter().copied().find(is_same_family),
            );
        }
    }
    (node.metadata.name, routes)
}

async fn apply(
    config: &HostConfig,
    nodes: &BTreeMap<String, Routes>,
    knows_every_node: bool,
) -> Result<()> {
    if let Some(own) = nodes.get(&config.node.name).filter(|own| !own.is_empty()) {
        runtime::use_pod_ranges(config, &own.keys().copied().collect::<Vec<_>>()).await?;
    }
    let others = nodes
        .iter()
        .filter(|(name, _)| **name != config.node.name)
        .flat_map(|(_, routes)| routes);
    let wanted = others.map(|(range, via)| (*range, *via)).collect();
    let present = present(&config.tools, config.node.families().count()).await?;
    let script = changes(&wanted, &present, knows_every_node);
    if !script.is_empty() {
        config.tools.run("ip", "-force -batch -", &script).await?;
    }
    Ok(())
}

/// The commands for `ip` that turn `present` into `wanted`.
///
/// A route is deleted only when no Node has its range, and we know that only if we can read every
/// Node.
fn changes(wanted: &Routes, present: &Routes, knows_every_node: bool) -> String {
    let mut commands = Vec::new();
    for range in present.keys() {
        if knows_every_node && !wanted.contains_key(range) {
            commands.push(format!("route delete {range} proto {POD_ROUTES}\n"));
        }
    }
    for (range, via) in wanted {
        if present.get(range) != Some(via)
            && let Some(via) = via
        {
            commands.push(format!(
                "route replace {range} via {via} proto {POD_ROUTES}\n"
            ));
        }
    }
    commands.concat()
}

/// Our routes that the kernel has, in the first `families` IP versions.
async fn present(tools: &Tools, families: usize) -> Result<Routes> {
    #[derive(Deserialize)]
    struct Route {
        dst: String,
        gateway: Option<IpAddr>,
    }
    let mut routes = Routes::new();
    for version in ["-4", "-6"].into_iter().take(families) {
        let args = format!("-j {version} route show proto {POD_ROUTES}");
        let listed: Vec<Route> = serde_json::from_str(&tools.run("ip", &args, "").await?)?;
        routes.extend(
            listed
                .into_iter()
                .filter_map(|route| Some((route.dst.parse().ok()?, route.gateway))),
        );
    }
    Ok(routes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::example_settings;
    use crate::util::{command, wait_until};

    fn routes(all: &[(&str, &str)]) -> Routes {
        all.iter()
            .map(|(range, via)| (range.parse().unwrap(), via.parse().ok()))
            .collect()
    }

    #[tokio::test]
    async fn the_host_goes_on_while_ip_runs() {
        let folder = tempfile::tempdir().unwrap();
        let ip = folder.path().join("ip");
        // It answers only once another task on this thread has seen it start.
        let script = r#"#!/bin/sh
touch "$0.started"
timeout 20 sh -c 'until [ -e "$0.seen" ]; do sleep 0.01; done' "$0" && echo []"#;
        // A child writes it, since a file that another test's fork holds open can't be run.
        let mut install = std::process::Command::new("sh");
        install
            .args(["-c", r#"cat >"$0" && chmod +x "$0""#])
            .arg(&ip);
        command::run(install, script).await.unwrap();

        let tools = serde_json::from_value(json!({"ip": ip})).unwrap();
        let other_task = async {
            wait_until(|| async { ip.with_extension("started").exists() }).await;
            std::fs::write(ip.with_extension("seen"), "").unwrap();
        };
        let (routes, ()) = tokio::join!(present(&tools, 1), other_task);
        assert_eq!(routes.unwrap(), Routes::new());
    }

    #[test]
    fn a_route_stays_while_its_node_may_exist() {
        let present = routes(&[("10.244.1.0/24", "192.0.2.2")]);
        assert_eq!(
            changes(&Routes::new(), &present, true),
            "route delete 10.244.1.0/24 proto 112\n"
        );
        assert_eq!(changes(&Routes::new(), &present, false), "");
        assert_eq!(
            changes(&routes(&[("10.244.1.0/24", "no address")]), &present, true),
            ""
        );
        let moved = changes(&routes(&[("10.244.1.0/24", "192.0.2.3")]), &present, false);
        assert_eq!(
            moved,
            "route replace 10.244.1.0/24 via 192.0.2.3 proto 112\n"
        );
    }

    #[test]
    fn nothing_else_in_a_node_changes_its_route() {
        let families = [example_settings(false).ipv4];
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..20 {
            let odd = [
                "",
                "1.2.3.4\nroute flush",
                "999.0.0.1",
                "::1",
                "fe80::1%eth0",
            ];
            let odd = |_| json!({"type": "InternalIP", "address": random.choice(odd)});
            let mut addresses: Vec<_> = (0..2_000).map(odd).collect();
            addresses.push(json!({"type": "InternalIP", "address": "192.0.2.2"}));
            random.shuffle(&mut addresses);
            let name = "n".repeat(random.usize(1..=253));
            let depth = random.usize(100..10_000);
            let created = random.choice(["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]);
            let node = json!({
                "metadata": {
                    "name": name,
                    "annotations": {"a": "x".repeat(random.usize(..1 << 20))},
                    "creationTimestamp": created,
                    "managedFields": [{"fieldsV1": "DEEP"}],
                },
                "spec": {"podCIDRs": [format!("10.244.1.{}/24", random.u8(..)), "fd00::/64"]},
                "status": {"addresses": addresses, "capacity": {"cpu": "9e999"}},
            });
            let deep = format!("{}{{}}{}", "{\"f:a\":".repeat(depth), "}".repeat(depth));
            let node = plimsoll_api::decode(node.to_string().replace("\"DEEP\"", &deep).as_bytes())
                .unwrap();
            assert_eq!(
                routes_to(node, &families),
                (name, routes(&[("10.244.1.0/24", "192.0.2.2")]))
            );
        }
    }
}
