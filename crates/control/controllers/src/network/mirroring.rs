//! Mirrors the Endpoints that users write themselves, for a Service without a selector, into
//! EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::address::{family_of, parse_address};
use super::slices::{self, Desired, Source};
use crate::cache::resource::{ENDPOINTS, SERVICES};
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::views::endpoint_slice::{Endpoint, EndpointConditions};
use crate::views::endpoints::{EndpointAddress, EndpointSubset, Endpoints};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP_LABEL: &str = "endpointslice.kubernetes.io/skip-mirror";
const MAX_ADDRESSES_PER_SUBSET: usize = 1000;
const MAX_REPACKED_PORTS: usize = 100;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(SERVICES);
    cx.enqueue_on_change(ENDPOINTS);
    slices::enqueue_on_slice_change(cx, MANAGER);
    cx.run_keys(async |cx, key| {
        let source = match (cx.cache.get(SERVICES, key), cx.cache.get(ENDPOINTS, key)) {
            (Some(service), Some(endpoints)) if is_mirrored(&service, &endpoints) => {
                plan(&Typed::new(&endpoints)?)
            }
            _ => None,
        };
        slices::reconcile(cx, MANAGER, key, source).await
    });
}

fn is_mirrored(service: &Object, endpoints: &Object) -> bool {
    service.selector.is_none() && endpoints.label(SKIP_LABEL) != "true"
}

/// What the slices are to hold, or `None` if there are to be none.
fn plan(endpoints: &Typed<Endpoints>) -> Option<Source> {
    if endpoints.is_leader_lock() {
        return None;
    }
    let mut desired = Desired::default();
    let repacked = repack(&endpoints.subsets);
    for subset in repacked.as_ref().unwrap_or(&endpoints.subsets) {
        add_subset(&mut desired, subset);
    }
    let mut annotations = endpoints.metadata.annotations.clone();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    annotations.remove(slices::trigger_time::ANNOTATION);
    Some(Source {
        annotations: Some(annotations),
        trigger_time: None,
        owner: endpoints.object.clone(),
        labels: endpoints.metadata.labels.clone(),
        desired,
    })
}

/// An address, by its IP and its target's UID.
type AddressId<'a> = (&'a str, Option<&'a str>);

fn id_of(address: &EndpointAddress) -> AddressId<'_> {
    (
        &address.ip,
        address.target_ref.as_ref().map(|it| it.uid.as_str()),
    )
}

/// The same addresses and ports, with one subset for each set of addresses that serves a port. An
/// address is ready only if every mention for that port says so, and its first mention gives its
/// hostname and node.
///
/// `None` if that could lose addresses, cost much, or give a slice two ports of one name.
fn repack(subsets: &[EndpointSubset]) -> Option<Vec<EndpointSubset>> {
    let addresses = subsets
        .iter()
        .flat_map(|it| it.addresses.iter().chain(&it.not_ready_addresses));
    let ports = subsets.iter().flat_map(|it| &it.ports);
    if addresses.count() > MAX_ADDRESSES_PER_SUBSET || ports.count() > MAX_REPACKED_PORTS {
        return None;
    }
    let mut first_mentions = BTreeMap::new();
    // `None` stands for the subsets that have no port.
    let mut subsets_by_port = BTreeMap::<_, Vec<_>>::new();
    for (position, subset) in subsets.iter().enumerate() {
        for address in subset.addresses.iter().chain(&subset.not_ready_addresses) {
            first_mentions.entry(id_of(address)).or_insert(address);
        }
        let ports = subset.ports.iter().map(Some);
        for port in ports.chain(subset.ports.is_empty().then_some(None)) {
            subsets_by_port.entry(port).or_default().push(position);
        }
    }
    // Ports of the same subsets are taken together, or the cost would be ports times addresses.
    let mut ports_by_subsets = BTreeMap::<_, Vec<_>>::new();
    for (port, positions) in subsets_by_port {
        ports_by_subsets
            .entry(positions)
            .or_default()
            .extend(port.cloned());
    }
    let mut ports_by_addresses = BTreeMap::<_, Vec<_>>::new();
    for (positions, ports) in ports_by_subsets {
        let own = positions.iter().filter_map(|at| subsets.get(*at));
        let ready = own
            .clone()
            .flat_map(|it| &it.addresses)
            .map(|it| (id_of(it), true));
        let not_ready = own
            .flat_map(|it| &it.not_ready_addresses)
            .map(|it| (id_of(it), false));
        let readiness: BTreeMap<_, _> = ready.chain(not_ready).collect();
        ports_by_addresses
            .entry(readiness)
            .or_default()
            .extend(ports);
    }
    let subset = |(readiness, ports): (BTreeMap<AddressId, bool>, _)| {
        let with = |wanted: bool| {
            let ids = readiness
                .iter()
                .filter(|(_, is_ready)| **is_ready == wanted);
            ids.filter_map(|(id, _)| first_mentions.get(id).copied().cloned())
                .collect()
        };
        EndpointSubset {
            addresses: with(true),
            not_ready_addresses: with(false),
            ports,
        }
    };
    let repacked: Vec<_> = ports_by_addresses.into_iter().map(subset).collect();
    let has_distinct_names = |subset: &EndpointSubset| {
        let mut names = BTreeSet::new();
        subset.ports.iter().all(|port| names.insert(&port.name))
    };
    repacked.iter().all(has_distinct_names).then_some(repacked)
}

fn add_subset(desired: &mut Desired, subset: &EndpointSubset) {
    let ready = subset.addresses.iter().map(|address| (address, true));
    let not_ready = subset
        .not_ready_addresses
        .iter()
        .map(|address| (address, false));
    let mut by_family = BTreeMap::<_, Vec<_>>::new();
    for (address, is_ready) in ready.chain(not_ready).take(MAX_ADDRESSES_PER_SUBSET) {
        let Some(ip) = parse_address(&address.ip) else {
            continue;
        };
        by_family.entry(family_of(ip)).or_default().push(Endpoint {
            addresses: vec![ip.to_string()],
            conditions: EndpointConditions {
                ready: Some(is_ready),
                ..EndpointConditions::default()
            },
            hostname: address.hostname.clone(),
            node_name: address.node_name.clone(),
            target_ref: address.target_ref.clone(),
            ..Endpoint::default()
        });
    }
    for (family, endpoints) in by_family {
        desired.add(family, subset.ports.clone(), endpoints);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn an_address_that_any_subset_calls_not_ready_is_not_ready() {
        let ready = json!({"addresses": [{"ip": "10.0.0.1"}]});
        let not_ready = json!({"notReadyAddresses": [{"ip": "10.0.0.1"}]});
        for subsets in [[&ready, &not_ready], [&not_ready, &ready]] {
            let source = plan(&testing::typed(
                ENDPOINTS,
                &json!({"metadata": {}, "subsets": subsets}),
            ))
            .unwrap();
            let states = source.desired.endpoints().map(|it| it.conditions.ready);
            assert_eq!(Vec::from_iter(states), [Some(false)]);
        }
    }

    #[test]
    fn valid_addresses_are_mirrored_unless_the_endpoints_are_a_lock() {
        let subset = json!({
            "addresses": [{"ip": "010.0.0.1"}, {"ip": "nonsense"}],
            "notReadyAddresses": [{"ip": "fd00::1"}],
        });
        for (annotations, expected) in [
            (json!({}), Some("10.0.0.1 true, fd00::1 false")),
            (
                json!({"control-plane.alpha.kubernetes.io/leader": "{}"}),
                None,
            ),
        ] {
            let endpoints = json!({"metadata": {"annotations": annotations}, "subsets": [subset]});
            let mirrored = plan(&testing::typed(ENDPOINTS, &endpoints)).map(|source| {
                let describe =
                    |it: &Endpoint| format!("{} {}", it.addresses[0], it.conditions.ready.unwrap());
                Vec::from_iter(source.desired.endpoints().map(describe)).join(", ")
            });
            assert_eq!(mirrored.as_deref(), expected);
        }
    }

    #[test]
    fn annotations_are_mirrored_and_an_address_is_listed_once_with_its_first_hostname() {
        let named = json!({"addresses": [{"ip": "10.0.0.1", "hostname": "one"}]});
        let unnamed = json!({"addresses": [{"ip": "10.0.0.1"}], "ports": [{"port": 80}]});
        let annotations = json!({"note": "mine", slices::trigger_time::ANNOTATION: "then"});
        let endpoints =
            json!({"metadata": {"annotations": annotations}, "subsets": [named, unnamed]});
        let source = plan(&testing::typed(ENDPOINTS, &endpoints)).unwrap();
        let hostnames = source.desired.endpoints().map(|it| it.hostname.as_deref());
        assert_eq!(Vec::from_iter(hostnames), [Some("one")]);
        assert_eq!(json!(source.annotations), json!({"note": "mine"}));
    }

    #[test]
    fn subsets_stay_apart_if_they_are_large_or_their_ports_share_a_name() {
        let subset = |addresses: std::ops::Range<u32>, port: u16| {
            let address = |number| json!({"ip": std::net::Ipv4Addr::from_bits(number).to_string()});
            json!({"addresses": Vec::from_iter(addresses.map(address)), "ports": [{"port": port}]})
        };
        for (subsets, endpoints) in [
            ([subset(1..601, 80), subset(601..1201, 80)], 1200),
            ([subset(1..2, 80), subset(1..2, 443)], 2),
        ] {
            let object = json!({"metadata": {}, "subsets": subsets});
            let source = plan(&testing::typed(ENDPOINTS, &object)).unwrap();
            assert_eq!(source.desired.endpoints().count(), endpoints);
        }
    }
}
