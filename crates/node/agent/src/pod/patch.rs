//! The patch that brings the API's copy of a pod's status in line with ours.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_api::Patch;
use plimsoll_model::items;
use serde_json::{Map, Value, json};

use super::Remote;

/// Fields that a patch must clear when our status lacks them.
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

/// The patch names the object's version, so it fails if the object has changed, and no one's
/// condition is lost.
pub fn build(remote: &Remote, status: &PodStatus) -> (Patch, Value) {
    let mut fields = with_nulls(json!(status), &CLEARED);
    if status.start_time == remote.status.start_time {
        fields.remove("startTime");
    }
    // A merge patch is cheaper for the API server, but rewrites every condition.
    let mut times = items(&status.conditions)
        .iter()
        .flat_map(|one| [&one.last_transition_time, &one.last_probe_time]);
    let kind = if times.any(|time| time.as_ref().is_some_and(may_be_rounded)) {
        fields.insert(
            "conditions".into(),
            changed_conditions(&remote.status, status).into(),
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
    (
        kind,
        json!({"metadata": {"uid": remote.uid.as_str(), "resourceVersion": remote.version}, "status": fields}),
    )
}

/// A time outside our range is read as the nearest one in it, which must not be written back in its
/// place.
fn may_be_rounded(time: &Time) -> bool {
    time.0.as_second() <= EARLIEST_SECOND || time.0.as_second() >= Timestamp::MAX.as_second()
}

/// As a strategic merge patch lists them.
fn changed_conditions(old: &PodStatus, new: &PodStatus) -> Vec<Value> {
    let (before, now) = (by_type(old), by_type(new));
    let changed = now
        .iter()
        .filter(|(kind, condition)| before.get(*kind) != Some(*condition));
    let removed = before.keys().filter(|kind| !now.contains_key(*kind));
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

fn with_nulls(object: Value, names: &[&str]) -> Map<String, Value> {
    let Value::Object(mut fields) = object else {
        return Map::new();
    };
    for name in names {
        fields.entry(*name).or_insert(Value::Null);
    }
    fields
}
