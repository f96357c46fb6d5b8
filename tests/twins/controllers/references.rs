//! UIDs and pods' addresses differ between the clusters, so a normal form has none. What is compared
//! instead is whether each of them belongs to the object that it is given for.

use std::sync::Arc;

use plimsoll_harness::*;

use crate::mirror::Objects;

/// Adds the number of the object's broken references to its normal form, if it has any.
pub fn mark_broken(normal: Arc<Value>, object: &Value, all: &Objects) -> Arc<Value> {
    let target = |reference: &Value| {
        let target = &all.by_uid.get(reference["uid"].text())?.json;
        (target.name() == reference["name"]).then_some(target)
    };
    let owners = object["metadata"]["ownerReferences"].items().iter();
    let others = object["status"]["active"].items().iter();
    let references = owners.chain(others).chain([&object["spec"]["claimRef"]]);
    let stale = references.filter(|it| !it["uid"].is_null() && target(it).is_none());

    let subsets = object["subsets"].items().iter();
    let listed = subsets.flat_map(|it| [it["addresses"].items(), it["notReadyAddresses"].items()]);
    let endpoints = listed.flatten().chain(object["endpoints"].items());
    let misdirected = endpoints.filter(|endpoint| {
        let address = endpoint.get("ip").unwrap_or(&endpoint["addresses"][0]);
        let has_address = |pod: &Value| {
            let mut addresses = pod["status"]["podIPs"].items().iter();
            addresses.any(|it| it["ip"] == *address)
        };
        let pod = endpoint.get("targetRef");
        pod.is_some_and(|it| !target(it).is_some_and(has_address))
    });
    match stale.count() + misdirected.count() {
        0 => normal,
        count => Value::clone(&normal)
            .with(json!({"brokenReferences": count}))
            .into(),
    }
}
