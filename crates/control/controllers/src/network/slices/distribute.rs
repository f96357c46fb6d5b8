//! Shares endpoints out among EndpointSlices. An endpoint stays in its slice, so that a change to
//! one pod rewrites only one slice.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::cache::{Object, Typed};
use crate::views::endpoint_slice::{Endpoint, EndpointPort, EndpointSlice};
use crate::views::service::AddressType;

/// What the endpoints of one slice have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    address_type: AddressType,
    sorted_ports: Vec<EndpointPort>,
}

impl GroupKey {
    fn new(address_type: AddressType, ports: &[EndpointPort]) -> Self {
        let mut sorted_ports = ports.to_vec();
        sorted_ports.sort();
        Self {
            address_type,
            sorted_ports,
        }
    }
}

/// What tells an endpoint from the others: its addresses, and its pod's name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EndpointId(Vec<String>, Option<String>);

impl EndpointId {
    fn of(endpoint: &Endpoint) -> Self {
        let target = endpoint
            .target_ref
            .as_ref()
            .map(|target| target.name.clone());
        Self(endpoint.addresses.clone(), target)
    }
}

struct Group {
    /// In the Service's order.
    ports: Vec<EndpointPort>,
    endpoints: BTreeMap<EndpointId, Endpoint>,
}

/// The endpoints that a Service's slices are to hold.
#[derive(Default)]
pub struct Desired(BTreeMap<GroupKey, Group>);

impl Desired {
    /// With no endpoints, this asks for an empty slice. An endpoint that is added twice is ready
    /// only if it is both times.
    pub fn add(
        &mut self,
        address_type: AddressType,
        ports: Vec<EndpointPort>,
        endpoints: impl IntoIterator<Item = Endpoint>,
    ) {
        let group = self
            .0
            .entry(GroupKey::new(address_type, &ports))
            .or_insert(Group {
                ports,
                endpoints: BTreeMap::new(),
            });
        for endpoint in endpoints {
            let id = EndpointId::of(&endpoint);
            let earlier = group.endpoints.get(&id);
            if earlier.is_none_or(|earlier| earlier.conditions.ready != Some(false)) {
                group.endpoints.insert(id, endpoint);
            }
        }
    }

    /// Its number of endpoints and ports.
    pub fn size(&self) -> usize {
        let groups = self.0.values();
        groups
            .flat_map(|group| [group.ports.len(), group.endpoints.len()])
            .sum()
    }

    #[cfg(test)]
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.0.values().flat_map(|group| group.endpoints.values())
    }

    /// Takes out the present form of an endpoint that a slice of this group has.
    fn take(&mut self, group: &GroupKey, old: &Endpoint) -> Option<Endpoint> {
        self.0
            .get_mut(group)?
            .endpoints
            .remove(&EndpointId::of(old))
    }
}

/// A slice as it is to be.
#[derive(Default)]
pub struct Draft {
    /// `None` for a slice that is yet to be created.
    pub existing: Option<Typed<EndpointSlice>>,
    pub wanted: EndpointSlice,
}

pub struct Distribution {
    pub drafts: Vec<Draft>,
    /// The existing slices that are no longer needed.
    pub unused: Vec<Rc<Object>>,
}

/// Puts at most `capacity` endpoints in each slice.
pub fn distribute(
    existing: Vec<Typed<EndpointSlice>>,
    mut desired: Desired,
    capacity: usize,
) -> Distribution {
    // First each slice keeps those of its endpoints that are still desired.
    let mut by_group = BTreeMap::<GroupKey, Vec<Draft>>::new();
    let mut emptied = BTreeMap::<AddressType, Vec<Draft>>::new();
    for slice in existing {
        let group = GroupKey::new(slice.address_type, &slice.ports);
        let kept = slice
            .endpoints
            .iter()
            .filter_map(|old| desired.take(&group, old));
        let wanted = EndpointSlice {
            metadata: slice.metadata.clone(),
            address_type: slice.address_type,
            ports: slice.ports.clone(),
            endpoints: kept.collect(),
        };
        let drafts = if wanted.endpoints.is_empty() {
            emptied.entry(group.address_type).or_default()
        } else {
            by_group.entry(group).or_default()
        };
        drafts.push(Draft {
            existing: Some(slice),
            wanted,
        });
    }

    // Then new endpoints fill those slices, the emptied ones, and last of all new ones.
    let mut all_drafts = Vec::new();
    for (key, group) in desired.0 {
        let mut drafts = by_group.remove(&key).unwrap_or_default();
        // Slices that must be written anyway are filled first.
        drafts.sort_by_cached_key(|draft| draft.existing.as_deref() == Some(&draft.wanted));
        let mut unplaced = group.endpoints.into_values().peekable();
        for Draft { wanted, .. } in &mut drafts {
            let room = capacity.saturating_sub(wanted.endpoints.len());
            wanted.endpoints.extend(unplaced.by_ref().take(room));
        }
        while drafts.is_empty() || unplaced.peek().is_some() {
            // A slice's ports can be changed, and its address type can't.
            let reused = emptied.get_mut(&key.address_type).and_then(Vec::pop);
            let mut draft = reused.unwrap_or_default();
            draft.wanted.address_type = key.address_type;
            draft.wanted.ports = group.ports.clone();
            draft.wanted.endpoints = unplaced.by_ref().take(capacity).collect();
            drafts.push(draft);
        }
        all_drafts.extend(drafts);
    }
    let unused = emptied
        .into_values()
        .flatten()
        .filter_map(|draft| draft.existing);
    Distribution {
        drafts: all_drafts,
        unused: unused.map(|slice| slice.object).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::cache::resource::ENDPOINT_SLICES;
    use crate::testing;

    /// Each endpoint is a number, and its remainder gives it one of `groups` sets of ports.
    fn desired(endpoints: &BTreeSet<u16>, groups: u16) -> Desired {
        let mut desired = Desired::default();
        for number in endpoints {
            let port = EndpointPort {
                port: Some((number % groups).into()),
                ..EndpointPort::default()
            };
            let endpoint = Endpoint {
                addresses: vec![number.to_string()],
                ..Endpoint::default()
            };
            desired.add(AddressType::IPv4, vec![port], [endpoint]);
        }
        desired
    }

    fn stored(distribution: &Distribution) -> Vec<Typed<EndpointSlice>> {
        let drafts = distribution.drafts.iter();
        drafts
            .map(|draft| testing::typed(ENDPOINT_SLICES, &json!(draft.wanted)))
            .collect()
    }

    #[test]
    fn a_new_endpoint_takes_the_place_of_one_that_left() {
        let old = distribute(Vec::new(), desired(&BTreeSet::from([1, 2, 3, 4]), 1), 2);
        let with_room = distribute(stored(&old), desired(&BTreeSet::from([1, 3, 4]), 1), 2);
        let new = distribute(
            stored(&with_room),
            desired(&BTreeSet::from([1, 3, 5]), 1),
            2,
        );
        let is_changed = |draft: &&Draft| draft.existing.as_deref() != Some(&draft.wanted);
        assert_eq!(new.drafts.iter().filter(is_changed).count(), 1);
    }

    proptest! {
        #![proptest_config(testing::seeded(16))]

        #[test]
        fn each_endpoint_is_in_one_slice_with_its_ports_and_a_second_plan_changes_nothing(
            [before, after] in prop::array::uniform2(
                prop::collection::btree_set(0..3000u16, 0..2000),
            ),
            groups in prop::sample::select(vec![1, 3, u16::MAX]),
            capacity in prop::sample::select(vec![1, 100, 1000]),
        ) {
            let old = distribute(Vec::new(), desired(&before, groups), capacity);
            let new = distribute(stored(&old), desired(&after, groups), capacity);
            let mut published = Vec::new();
            for Draft { wanted: slice, .. } in &new.drafts {
                prop_assert!((1..=capacity).contains(&slice.endpoints.len()));
                for endpoint in &slice.endpoints {
                    let number: u16 = endpoint.addresses[0].parse().unwrap();
                    prop_assert_eq!(slice.ports[0].port, Some((number % groups).into()));
                    published.push(number);
                }
            }
            published.sort();
            prop_assert!(published.iter().eq(&after));
            let again = distribute(stored(&new), desired(&after, groups), capacity);
            prop_assert!(again.unused.is_empty());
            prop_assert!(again.drafts.iter().all(|it| it.existing.as_deref() == Some(&it.wanted)));
        }
    }
}
