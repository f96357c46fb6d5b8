//! Gives each node its own part of the pods' range. The Nodes themselves are the record of what is taken.

use std::cell::RefCell;
use std::collections::HashMap;

use ipnet::IpNet;

use crate::engine::*;

type Taken = HashMap<Key, Vec<IpNet>>;

pub fn start(cx: &Rc<Context>) {
    if cx.args.nodes.allocate_node_cidrs != Some(true) {
        return;
    }
    let taken = Rc::new(RefCell::new(Taken::new()));
    let kept = taken.clone();
    cx.on(NODES, move |cx, change| match change.new.map(|node| ranges_of(node)) {
        None => drop(kept.borrow_mut().remove(&change.object.key)),
        Some(ranges) if ranges.is_empty() => cx.wake(change.object.key.clone()),
        Some(ranges) => drop(kept.borrow_mut().insert(change.object.key.clone(), ranges)),
    });
    cx.run_in_turn(async move |cx, key| {
        let Some(node) = cx.store.get(NODES, key).filter(|node| ranges_of(node).is_empty()) else { return Ok(()) };
        // A choice stays taken even if its write seems to fail, since it may have arrived.
        let promised = taken.borrow().get(key).cloned();
        let flags = &cx.args.nodes;
        let choose = || {
            let taken = taken.borrow();
            let used: Vec<_> = taken.values().flatten().chain(&flags.service_cluster_ip_range).copied().collect();
            flags.cluster_cidr.iter().map(|range| first_free(range, flags.mask_size(range), &used)).collect()
        };
        let Some(ranges): Option<Vec<_>> = promised.or_else(choose) else {
            cx.warn(&node, "CIDRNotAvailable", "All parts of --cluster-cidr are taken.".into());
            return Err(Error::Malformed("all parts of --cluster-cidr are taken".into()));
        };
        let texts: Vec<_> = ranges.iter().map(ToString::to_string).collect();
        taken.borrow_mut().insert(key.clone(), ranges);
        cx.amend(&node, "", json!({"spec": {"podCIDR": texts.first(), "podCIDRs": texts}})).await
    });
}

fn ranges_of(node: &Object) -> Vec<IpNet> {
    node.json()["spec"]["podCIDRs"].items().iter().filter_map(|text| text.text().parse().ok()).collect()
}

fn first_free(range: &IpNet, size: u8, used: &[IpNet]) -> Option<IpNet> {
    let overlapping: Vec<_> = used.iter().filter(|it| it.contains(range) || range.contains(*it)).copied().collect();
    if overlapping.is_empty() {
        return IpNet::new(range.network(), size).ok();
    }
    let is_full = range.prefix_len() >= size || overlapping.iter().any(|it| it.contains(range));
    range
        .subnets(range.prefix_len() + 1)
        .ok()
        .filter(|_| !is_full)?
        .find_map(|half| first_free(&half, size, &overlapping))
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_the_first_part_that_overlaps_nothing() {
        let free = |range: &str, size, used: &[&str]| {
            let used: Vec<_> = used.iter().map(|text| text.parse().unwrap()).collect();
            super::first_free(&range.parse().unwrap(), size, &used).map(|part| part.to_string())
        };
        assert_eq!(free("10.0.0.0/16", 24, &["10.0.0.0/23", "10.0.2.128/25", "10.0.4.0/24"]).unwrap(), "10.0.3.0/24");
        assert_eq!(free("fd00::/16", 64, &["fd00::/17", "10.0.0.0/8"]).unwrap(), "fd00:8000::/64");
        assert_eq!(free("10.0.0.0/23", 24, &["10.0.0.0/24", "10.0.1.0/24"]), None);
    }
}
