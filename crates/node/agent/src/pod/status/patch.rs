//! Builds the patch that brings the API server's copy of a pod's status in line with ours.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_api::Patch;
use plimsoll_model::items;
use serde_json::{Map, Value, json};

use crate::pod::api_status::ApiStatus;

/// The fields that a patch must clear when our status lacks them.
const CLEARED: [&str; 8] = [
    "reason",
    "message",
    "podIP",
    "podIPs",
    "hostIP",
    "hostIPs",
    "initContainerStatuses",
    "nominatedNodeName",
];
const CLEARED_IN_CONDITION: [&str; 3] = ["reason", "message", "lastProbeTime"];
/// The start of the year 0, in seconds since 1970.
const EARLIEST_SECOND: i64 = -62_167_219_200;

/// The patch names the object's version, so it fails if the object has changed, and no one else's
/// condition is lost.
pub fn build(old: &ApiStatus, new: &PodStatus) -> (Patch, Value) {
    let mut fields = with_nulls(json!(new), &CLEARED);
    if new.start_time == old.status.start_time {
        fields.remove("startTime");
    }
    // A merge patch is cheaper for the API server, but it rewrites every condition, which must not
    // happen to one whose time we couldn't read exactly.
    let mut times = items(&new.conditions)
        .iter()
        .flat_map(|condition| [&condition.last_transition_time, &condition.last_probe_time])
        .flatten();
    let kind = if times.any(may_be_clamped) {
        fields.insert(
            "conditions".into(),
            changed_conditions(&old.status, new).into(),
        );
        for name in ["podIPs", "hostIPs"] {
            if let Some(Value::Array(list)) = fields.get_mut(name) {
                list.push(json!({"$patch": "replace"}));
            }
        }
        Patch::Strategic
    } else {
        Patch::Merge
    };
    let metadata = json!({"uid": old.uid.as_str(), "resourceVersion": old.resource_version});
    (kind, json!({"metadata": metadata, "status": fields}))
}

/// The decoder reads a time outside our range as the nearest one inside it.
fn may_be_clamped(time: &Time) -> bool {
    time.0.as_second() <= EARLIEST_SECOND || time.0.as_second() >= Timestamp::MAX.as_second()
}

/// The conditions that differ, as a strategic merge patch lists them.
fn changed_conditions(old: &PodStatus, new: &PodStatus) -> Vec<Value> {
    let old = by_type(old);
    let new = by_type(new);
    let changed = new
        .iter()
        .filter(|(kind, condition)| old.get(*kind) != Some(*condition));
    let removed = old.keys().filter(|kind| !new.contains_key(*kind));
    changed
        .map(|(_, condition)| with_nulls(json!(condition), &CLEARED_IN_CONDITION).into())
        .chain(removed.map(|kind| json!({"type": kind, "$patch": "delete"})))
        .collect()
}

fn by_type(status: &PodStatus) -> BTreeMap<&str, &PodCondition> {
    items(&status.conditions)
        .iter()
        .map(|condition| (&*condition.type_, condition))
        .collect()
}

/// The fields of `object`, with a null for each of `names` that it lacks.
fn with_nulls(object: Value, names: &[&str]) -> Map<String, Value> {
    let Value::Object(mut fields) = object else {
        return Map::new();
    };
    for name in names {
        fields.entry(*name).or_insert(Value::Null);
    }
    fields
}
