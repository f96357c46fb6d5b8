//! Gives each node its own part of the pods' range. The Nodes themselves are the record of what is
//! taken.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::backends::parse_address;
use crate::engine::*;

type Taken = HashMap<Key, Vec<IpNet>>;

pub fn start(cx: &Rc<Context>) {
    if cx.args.nodes.allocate_node_cidrs != Some(true) {
        return;
    }
    let taken = Rc::new(RefCell::new(Taken::new()));
    let (kept, last_given) = (taken.clone(), RefCell::new(Vec::new()));
    cx.on(NODES, move |cx, change| {
        match change.new.map(|node| ranges_of(node)) {
            None => drop(kept.borrow_mut().remove(&change.object.key)),
            Some(ranges) if ranges.is_empty() => cx.wake(change.object.key.clone()),
            Some(ranges) => drop(kept.borrow_mut().insert(change.object.key.clone(), ranges)),
        }
    });
    cx.run_in_turn(async move |cx, key| {
        let Some(node) = cx
            .store
            .get(NODES, key)
            .filter(|node| node.deleted.is_none() && ranges_of(node).is_empty())
        else {
            return Ok(());
        };
        // A choice stays taken even if its write seems to fail, since it may have arrived.
        let promised = taken.borrow().get(key).cloned();
        let flags = &cx.args.nodes;
        let choose = || {
            let taken = taken.borrow();
            let used: Vec<_> = taken
                .values()
                .flatten()
                .chain(&flags.service_cluster_ip_range)
                .copied()
                .collect();
            let next =
                |range| next_free(range, flags.mask_size(range), &used, &last_given.borrow());
            let ranges: Vec<_> = flags.cluster_cidr.iter().map(next).collect::<Option<_>>()?;
            last_given.replace(ranges.clone());
            Some(ranges)
        };
        let Some(ranges): Option<Vec<_>> = promised.or_else(choose) else {
            cx.warn(
                &node,
                "CIDRNotAvailable",
                "All parts of --cluster-cidr are taken.".into(),
            );
            return Err(Error::Malformed(
                "all parts of --cluster-cidr are taken".into(),
            ));
        };
        let texts: Vec<_> = ranges.iter().map(ToString::to_string).collect();
        taken.borrow_mut().insert(key.clone(), ranges);
        cx.amend(
            &node,
            "",
            json!({"spec": {"podCIDR": texts.first(), "podCIDRs": texts}}),
        )
        .await
    });
}

fn ranges_of(node: &Object) -> Vec<IpNet> {
    node.json()["spec"]["podCIDRs"]
        .items()
        .iter()
        .filter_map(|text| parse_range(text.text()))
        .collect()
}

/// In any spelling that the API server takes, or the range would be given to a second node.
fn parse_range(text: &str) -> Option<IpNet> {
    let (address, bits) = text.split_once('/')?;
    text.parse()
        .ok()
        .or_else(|| IpNet::new(parse_address(address)?, bits.parse().ok()?).ok())
}

/// A deleted node's pods may still be running, so its part isn't given again until all the others
/// have been tried.
fn next_free(range: &IpNet, size: u8, used: &[IpNet], last_given: &[IpNet]) -> Option<IpNet> {
    let last = last_given
        .iter()
        .find(|last| range.contains(*last))
        .map(IpNet::broadcast);
    first_free(range, size, used, last).or_else(|| first_free(range, size, used, None))
}

/// The lowest part with a prefix of `size` bits that overlaps nothing, and comes after the address
/// `after`.
fn first_free(range: &IpNet, size: u8, used: &[IpNet], after: Option<IpAddr>) -> Option<IpNet> {
    if Some(range.broadcast()) <= after {
        return None;
    }
    let overlapping: Vec<_> = used
        .iter()
        .filter(|it| it.contains(range) || range.contains(*it))
        .copied()
        .collect();
    if overlapping.is_empty() && Some(range.network()) > after {
        return IpNet::new(range.network(), size).ok();
    }
    if range.prefix_len() >= size || overlapping.iter().any(|it| it.contains(range)) {
        return None;
    }
    let mut halves = range.subnets(range.prefix_len().saturating_add(1)).ok()?;
    halves.find_map(|half| first_free(&half, size, &overlapping, after))
}

#[cfg(test)]
mod tests {
    fn next(range: &str, size: u8, used: &[&str], last_given: &[&str]) -> Option<String> {
        let [used, last] = [used, last_given]
            .map(|all| Vec::from_iter(all.iter().map(|text| super::parse_range(text).unwrap())));
        super::next_free(&range.parse().unwrap(), size, &used, &last).map(|part| part.to_string())
    }

    #[test]
    fn takes_the_first_part_that_overlaps_nothing() {
        let free = |range: &str, size, used: &[&str]| next(range, size, used, &[]);
        assert_eq!(
            free(
                "10.0.0.0/16",
                24,
                &["10.0.0.0/23", "10.0.2.128/25", "10.0.4.0/24"]
            )
            .unwrap(),
            "10.0.3.0/24"
        );
        assert_eq!(
            free("fd00::/16", 64, &["fd00::/17", "10.0.0.0/8"]).unwrap(),
            "fd00:8000::/64"
        );
        assert_eq!(
            free("10.0.0.0/23", 24, &["10.0.0.0/24", "10.0.1.0/24"]),
            None
        );
        assert_eq!(
            free("10.0.0.0/23", 24, &["010.0.0.7/24"]).unwrap(),
            "10.0.1.0/24"
        );
    }

    #[test]
    fn a_freed_part_is_given_again_only_after_the_others() {
        assert_eq!(
            next(
                "10.0.0.0/22",
                24,
                &["10.0.2.0/24"],
                &["fd00::/64", "10.0.1.0/24"]
            )
            .unwrap(),
            "10.0.3.0/24"
        );
        assert_eq!(
            next("10.0.0.0/22", 24, &["10.0.3.0/24"], &["10.0.3.0/24"]).unwrap(),
            "10.0.0.0/24"
        );
    }
}
