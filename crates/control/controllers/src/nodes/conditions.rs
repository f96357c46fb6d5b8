//! A node's conditions, and the taints that follow from them.

#![deny(clippy::arithmetic_side_effects)]

use crate::engine::{Json, Value, json, set_condition, stamp};

const PREFIX: &str = "node.kubernetes.io/";
/// The taint that a node has while a condition has this state. The first two are failures.
const TAINTS: [(&str, &str, &str); 6] = [
    ("not-ready", "Ready", "False"),
    ("unreachable", "Ready", "Unknown"),
    ("memory-pressure", "MemoryPressure", "True"),
    ("disk-pressure", "DiskPressure", "True"),
    ("pid-pressure", "PIDPressure", "True"),
    ("network-unavailable", "NetworkUnavailable", "True"),
];

pub fn ready(node: &Value) -> &Value {
    node["status"].condition("Ready")
}

pub fn has_failed(node: &Value) -> bool {
    ["False", "Unknown"].contains(&ready(node)["status"].text())
}

/// Whether it has the taint by which a failed node loses its pods.
pub fn is_evicting(node: &Value) -> bool {
    node["spec"]["taints"].items().iter().any(|taint| {
        taint["effect"] == "NoExecute"
            && ["not-ready", "unreachable"]
                .contains(&taint["key"].text().strip_prefix(PREFIX).unwrap_or_default())
    })
}

/// All the taints that the node is to have. `evicts` is whether a failed one is to lose its pods.
pub fn wanted_taints(node: &Value, evicts: bool, now: i64) -> Vec<Value> {
    let states =
        TAINTS.map(|(name, kind, state)| (name, node["status"].condition(kind)["status"] == state));
    // A node that has never reported keeps the taint that it was created with.
    let managed = states
        .into_iter()
        .skip(usize::from(ready(node).is_null()))
        .chain([("unschedulable", node["spec"]["unschedulable"] == true)]);
    let evicting = states
        .into_iter()
        .take(2)
        .map(|(name, holds)| (name, "NoExecute", holds && evicts));
    let mut taints = node["spec"]["taints"].items().to_vec();
    for (name, effect, holds) in managed
        .map(|(name, holds)| (name, "NoSchedule", holds))
        .chain(evicting)
    {
        let is_it = |taint: &Value| {
            taint["effect"] == effect && taint["key"].text().strip_prefix(PREFIX) == Some(name)
        };
        if !holds {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            taints.push(json!({"key": format!("{PREFIX}{name}"), "effect": effect, "timeAdded": stamp(now)}));
        }
    }
    taints
}

/// The status patch for a node that has fallen silent.
pub fn silent_status(node: &Value) -> Value {
    let mut status = json!({"conditions": node["status"]["conditions"]});
    for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
        let (reason, message) = match status.condition(kind).is_null() {
            true => (
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
            ),
            false => ("NodeStatusUnknown", "Kubelet stopped posting node status."),
        };
        set_condition(&mut status, kind, "Unknown", reason, message);
    }
    status
}
