//! Gives each node its pod CIDRs, which are parts of `--cluster-cidr`. The Nodes themselves are the
//! record of what is taken.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use super::address::parse_address;
use crate::args::NodeFlags;
use crate::cache::resource::NODES;
use crate::cache::{Change, Key, Object};
use crate::engine::{Context, Event, Patch};
use crate::error::{Error, Result};
use crate::views::node::Node;

#[derive(Debug, thiserror::Error)]
#[error("all parts of --cluster-cidr are taken")]
struct Exhausted;

/// What the controller remembers between reconciles.
#[derive(Default)]
struct Allocations {
    /// The CIDRs that each node has, or that were chosen for it. A choice stays taken even if its
    /// write seems to fail, since the write may have arrived.
    by_node: HashMap<Key, Vec<IpNet>>,
    last_chosen: Vec<IpNet>,
}

pub fn start(cx: &Rc<Context>) {
    if cx.args.nodes.allocate_node_cidrs != Some(true) {
        return;
    }
    let allocations = Rc::new(RefCell::new(Allocations::default()));
    cx.on_change(NODES, {
        let allocations = allocations.clone();
        move |cx, change| on_node_change(cx, change, &mut allocations.borrow_mut())
    });
    cx.run_keys_serially(async move |cx, key| match cx.cache.get(NODES, key) {
        Some(node) => reconcile(cx, &node, &allocations).await,
        None => Ok(()),
    });
}

fn on_node_change(cx: &Context, change: &Change, allocations: &mut Allocations) {
    let key = change.object.key.clone();
    match change.new.map(|node| pod_cidrs(node)) {
        Some(cidrs) if cidrs.is_empty() => cx.enqueue(key),
        Some(cidrs) => {
            allocations.by_node.insert(key, cidrs);
        }
        None => {
            allocations.by_node.remove(&key);
        }
    }
}

async fn reconcile(cx: &Context, node: &Object, allocations: &RefCell<Allocations>) -> Result {
    let plan = plan(node, &allocations.borrow(), &cx.args.nodes);
    let cidrs = match plan {
        Plan::Nothing => return Ok(()),
        Plan::Exhausted => {
            let message = "All parts of --cluster-cidr are taken.";
            cx.record(node, Event::warning("CIDRNotAvailable", message));
            return Err(Error::controller(Exhausted));
        }
        Plan::Repeat(cidrs) => cidrs,
        Plan::Allocate(cidrs) => {
            let mut allocations = allocations.borrow_mut();
            allocations.by_node.insert(node.key.clone(), cidrs.clone());
            allocations.last_chosen = cidrs.clone();
            cidrs
        }
    };
    cx.patch(
        node,
        &Patch::PodCidrs(cidrs.iter().map(ToString::to_string).collect()),
    )
    .await
}

#[derive(Debug, PartialEq)]
enum Plan {
    Nothing,
    /// One new CIDR for each range of `--cluster-cidr`.
    Allocate(Vec<IpNet>),
    /// An earlier choice for this node, which it doesn't show yet.
    Repeat(Vec<IpNet>),
    Exhausted,
}

fn plan(node: &Object, allocations: &Allocations, flags: &NodeFlags) -> Plan {
    if node.is_being_deleted() || !pod_cidrs(node).is_empty() {
        return Plan::Nothing;
    }
    if let Some(chosen) = allocations.by_node.get(&node.key) {
        return Plan::Repeat(chosen.clone());
    }
    let of_nodes = allocations.by_node.values().flatten();
    let used: Vec<_> = of_nodes
        .chain(&flags.service_cluster_ip_range)
        .copied()
        .collect();
    let next = |range| {
        next_free(
            range,
            flags.mask_size(range),
            &used,
            &allocations.last_chosen,
        )
    };
    let cidrs: Option<_> = flags.cluster_cidr.iter().map(next).collect();
    cidrs.map_or(Plan::Exhausted, Plan::Allocate)
}

fn pod_cidrs(node: &Object) -> Vec<IpNet> {
    let texts = node.view::<Node>().unwrap_or_default().spec.pod_cidrs;
    texts.iter().filter_map(|text| parse_cidr(text)).collect()
}

/// Reads any spelling that the API server takes, or the CIDR would be given to a second node.
fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, bits) = text.split_once('/')?;
    let unusual = || IpNet::new(parse_address(address)?, bits.parse().ok()?).ok();
    text.parse().ok().or_else(unusual)
}

/// A deleted node's pods may still be running. So its CIDR isn't given out again until all the
/// others have been tried.
fn next_free(range: &IpNet, size: u8, used: &[IpNet], last_chosen: &[IpNet]) -> Option<IpNet> {
    let last = last_chosen
        .iter()
        .find(|last| range.contains(*last))
        .map(IpNet::broadcast);
    first_free(range, size, used, last).or_else(|| first_free(range, size, used, None))
}

/// The lowest part of `range` that has a prefix of `size` bits, overlaps nothing in use, and comes
/// after the address `after`.
fn first_free(range: &IpNet, size: u8, used: &[IpNet], after: Option<IpAddr>) -> Option<IpNet> {
    if Some(range.broadcast()) <= after {
        return None;
    }
    let overlaps = |other: &&IpNet| other.contains(range) || range.contains(*other);
    let overlapping: Vec<_> = used.iter().filter(overlaps).copied().collect();
    if overlapping.is_empty() && Some(range.network()) > after {
        return IpNet::new(range.network(), size).ok();
    }
    if range.prefix_len() >= size || overlapping.iter().any(|other| other.contains(range)) {
        return None;
    }
    let mut halves = range.subnets(range.prefix_len().saturating_add(1)).ok()?;
    halves.find_map(|half| first_free(&half, size, &overlapping, after))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, NOW};

    fn cidrs(texts: &str) -> Vec<IpNet> {
        texts
            .split_whitespace()
            .map(|text| parse_cidr(text).unwrap())
            .collect()
    }

    #[test]
    fn a_node_gets_the_next_part_that_overlaps_nothing() {
        // Each case: the cluster's ranges, what other nodes have, the last choice, and the next.
        for (ranges, used, last_chosen, expected) in [
            (
                "10.0.0.0/16",
                "10.0.0.0/23 10.0.2.128/25 10.0.4.0/24",
                "",
                "10.0.3.0/24",
            ),
            ("fd00::/16", "fd00::/17 10.0.0.0/8", "", "fd00:8000::/64"),
            ("10.0.0.0/23", "10.0.0.0/24 10.0.1.0/24", "", ""),
            ("10.0.0.0/23", "010.0.0.7/24", "", "10.0.1.0/24"),
            (
                "10.0.0.0/22",
                "10.0.2.0/24",
                "fd00::/64 10.0.1.0/24",
                "10.0.3.0/24",
            ),
            ("10.0.0.0/22", "10.0.3.0/24", "10.0.3.0/24", "10.0.0.0/24"),
            ("10.96.0.0/23,fd00::/48", "", "", "10.96.1.0/24 fd00::/64"),
        ] {
            let flags = format!("--cluster-cidr {ranges} --service-cluster-ip-range 10.96.0.0/24");
            let allocations = Allocations {
                by_node: HashMap::from([(Key::cluster_scoped("other"), cidrs(used))]),
                last_chosen: cidrs(last_chosen),
            };
            let node = testing::object(NODES, &json!({"metadata": {"name": "n"}}));
            let expected = match expected {
                "" => Plan::Exhausted,
                texts => Plan::Allocate(cidrs(texts)),
            };
            assert_eq!(
                plan(&node, &allocations, &NodeFlags::from_line(&flags)),
                expected
            );
        }
    }

    #[test]
    fn a_node_never_gets_a_second_choice() {
        let flags = NodeFlags::from_line("--cluster-cidr 10.0.0.0/16");
        let allocations = Allocations {
            by_node: HashMap::from([(Key::default(), cidrs("10.0.7.0/24"))]),
            last_chosen: Vec::new(),
        };
        for (node, expected) in [
            (json!({"metadata": {}}), Plan::Repeat(cidrs("10.0.7.0/24"))),
            (
                json!({"metadata": {}, "spec": {"podCIDRs": ["10.0.7.0/24"]}}),
                Plan::Nothing,
            ),
            (
                json!({"metadata": {"deletionTimestamp": NOW}}),
                Plan::Nothing,
            ),
        ] {
            assert_eq!(
                plan(&testing::object(NODES, &node), &allocations, &flags),
                expected
            );
        }
    }
}
