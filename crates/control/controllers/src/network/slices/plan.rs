//! Which EndpointSlices of one Service to create, update and delete.

use std::rc::Rc;

use super::distribute::{Desired, Draft, distribute};
use super::trigger_time;
use crate::cache::{Object, Typed, Update};
use crate::error::Result;
use crate::names::name_hash;
use crate::views::StringMap;
use crate::views::Time;
use crate::views::endpoint_slice::EndpointSlice;

pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGED_BY_LABEL: &str = "endpointslice.kubernetes.io/managed-by";

/// What a Service's slices are made from.
pub struct Source {
    /// The Service or the Endpoints object that owns the slices.
    pub owner: Rc<Object>,
    pub labels: StringMap,
    /// With `None`, the slices keep the annotations that they have.
    pub annotations: Option<StringMap>,
    pub trigger_time: Option<Time>,
    pub desired: Desired,
}

pub struct Inputs<'a> {
    /// The controller, as the slices' `managed-by` label names it.
    pub manager: &'a str,
    pub service_name: &'a str,
    /// By name.
    pub slices_in_namespace: &'a [Rc<Object>],
    pub is_namespace_terminating: bool,
    pub max_endpoints_per_slice: usize,
}

/// The deletions come after all writes, so that no endpoint is missing in between.
#[derive(Default)]
pub struct Plan {
    pub writes: Vec<Write>,
    pub deletions: Vec<Rc<Object>>,
}

pub enum Write {
    Create(EndpointSlice),
    Update(Update<EndpointSlice>),
}

pub fn plan(inputs: &Inputs, source: Option<Source>) -> Result<Plan> {
    let managed = inputs.slices_in_namespace.iter().filter(|slice| {
        slice.label(SERVICE_NAME_LABEL) == inputs.service_name
            && slice.label(MANAGED_BY_LABEL) == inputs.manager
            && !slice.is_being_deleted()
    });
    let mut plan = Plan::default();
    let Some(Source {
        owner,
        mut labels,
        annotations,
        trigger_time,
        desired,
    }) = source
    else {
        plan.deletions.extend(managed.cloned());
        return Ok(plan);
    };
    // The garbage collector decides what becomes of the slices now.
    let has_finalizer = owner.has_finalizer("foregroundDeletion") || owner.has_finalizer("orphan");
    if owner.is_being_deleted() && has_finalizer {
        return Ok(plan);
    }
    labels.insert(SERVICE_NAME_LABEL.into(), inputs.service_name.into());
    labels.insert(MANAGED_BY_LABEL.into(), inputs.manager.into());
    let mut own = Vec::new();
    for slice in managed {
        if slice.is_controlled_by(&owner) {
            own.push(Typed::new(slice)?);
        } else if !owner.is_being_deleted() {
            // Otherwise it may just have been orphaned, and nothing would take its place.
            plan.deletions.push(slice.clone());
        }
    }
    let distribution = distribute(own, desired, inputs.max_endpoints_per_slice);
    let may_create = !owner.is_being_deleted() && !inputs.is_namespace_terminating;
    let mut names = free_names(inputs, &owner);
    for Draft {
        existing,
        mut wanted,
    } in distribution.drafts
    {
        wanted.metadata.labels = labels.clone();
        if let Some(annotations) = &annotations {
            wanted.metadata.annotations = annotations.clone();
        }
        if existing.as_ref().is_some_and(|current| **current == wanted) {
            continue;
        }
        trigger_time::annotate(&mut wanted.metadata, trigger_time);
        match existing {
            Some(current) => plan.writes.push(Write::Update(Update { current, wanted })),
            None if may_create => {
                wanted.metadata.name = names.next().unwrap_or_default();
                wanted.metadata.generate_name = format!("{}-", inputs.service_name);
                wanted.metadata.owner_references = vec![owner.controller_reference()];
                plan.writes.push(Write::Create(wanted));
            }
            None => {}
        }
    }
    plan.deletions.extend(distribution.unused);
    Ok(plan)
}

/// The free names of a fixed series, so that a repeated request adds no second slice.
fn free_names(inputs: &Inputs, owner: &Object) -> impl Iterator<Item = String> {
    let name = |number: u32| {
        let hash = name_hash(&format!("{} {number}", owner.uid), 5);
        format!("{:.57}-{hash}", inputs.service_name)
    };
    let slices = inputs.slices_in_namespace;
    (0..)
        .map(name)
        .filter(|name| slices.binary_search_by(|it| it.name().cmp(name)).is_err())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::{ENDPOINT_SLICES, SERVICES};
    use crate::testing::{self, NOW, with};
    use crate::views::service::AddressType;

    fn source(owner_metadata: Value, addresses: &[&str]) -> Option<Source> {
        let metadata = with(json!({"name": "web", "uid": "s"}), owner_metadata);
        let mut desired = Desired::default();
        let endpoints = addresses
            .iter()
            .map(|it| testing::view(&json!({"addresses": [it]})));
        desired.add(AddressType::IPv4, Vec::new(), endpoints);
        Some(Source {
            owner: testing::object(SERVICES, &json!({"metadata": metadata})),
            labels: StringMap::new(),
            annotations: None,
            trigger_time: None,
            desired,
        })
    }

    /// A slice of the Service `web` with the one address `a`.
    fn slice(metadata: Value) -> Vec<Rc<Object>> {
        let usual = json!({
            "name": "old",
            "labels": {SERVICE_NAME_LABEL: "web", MANAGED_BY_LABEL: "us"},
            "ownerReferences": [{"uid": "s", "controller": true}],
        });
        let slice = json!({
            "metadata": with(usual, metadata),
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["a"]}],
        });
        vec![testing::object(ENDPOINT_SLICES, &slice)]
    }

    #[test]
    fn only_our_own_slices_are_changed_and_only_as_needed() {
        let none = || json!({});
        let deleted = || json!({"deletionTimestamp": NOW});
        let orphaning = json!({"deletionTimestamp": NOW, "finalizers": ["orphan"]});
        let of_others = || json!({"labels": {MANAGED_BY_LABEL: "them"}});
        let of_namesake = json!({"ownerReferences": [{"uid": "earlier", "controller": true}]});
        for (name, slices, source, expected) in [
            ("settled", slice(none()), source(none(), &["a"]), ""),
            ("new", vec![], source(none(), &["a"]), "create"),
            (
                "grown",
                slice(none()),
                source(none(), &["a", "b"]),
                "update",
            ),
            (
                "full",
                slice(none()),
                source(none(), &["a", "b", "c"]),
                "update create",
            ),
            ("emptied", slice(none()), source(none(), &[]), "update"),
            ("no source", slice(none()), None, "delete"),
            ("another manager's", slice(of_others()), None, ""),
            (
                "an earlier Service's",
                slice(of_namesake),
                source(none(), &["a"]),
                "create delete",
            ),
            (
                "orphaned",
                slice(json!({"ownerReferences": []})),
                source(deleted(), &["a"]),
                "",
            ),
            ("owner deleted", vec![], source(deleted(), &["a"]), ""),
            ("being orphaned", slice(none()), source(orphaning, &[]), ""),
        ] {
            let inputs = Inputs {
                manager: "us",
                service_name: "web",
                slices_in_namespace: &slices,
                is_namespace_terminating: false,
                max_endpoints_per_slice: 2,
            };
            let plan = plan(&inputs, source).unwrap();
            let writes = plan.writes.iter().map(|write| match write {
                Write::Create(_) => "create",
                Write::Update(_) => "update",
            });
            let edits: Vec<_> = writes
                .chain(plan.deletions.iter().map(|_| "delete"))
                .collect();
            assert_eq!(edits.join(" "), expected, "{name}");
        }
    }
}
