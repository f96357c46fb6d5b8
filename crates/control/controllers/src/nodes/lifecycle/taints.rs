//! The taints that follow from a node's conditions.

use crate::cache::{Typed, Update};
use crate::views::node::{NO_EXECUTE, NO_SCHEDULE, Node, Taint};
use crate::views::{ConditionStatus, Time};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// Each taint, and the condition that calls for it while that is `True`.
const BY_CONDITION: [(&str, &str); 4] = [
    ("node.kubernetes.io/memory-pressure", "MemoryPressure"),
    ("node.kubernetes.io/disk-pressure", "DiskPressure"),
    ("node.kubernetes.io/pid-pressure", "PIDPressure"),
    (
        "node.kubernetes.io/network-unavailable",
        "NetworkUnavailable",
    ),
];

/// Whether the node has a taint by which a failed node loses its pods.
pub fn is_evicting(node: &Node) -> bool {
    let mut taints = node.spec.taints.iter();
    taints.any(|it| it.effect == NO_EXECUTE && [NOT_READY, UNREACHABLE].contains(&&*it.key))
}

/// Gives the node the taints that it is to have, and leaves other people's. `evicts` says whether a
/// failed node is to lose its pods.
pub fn plan(node: &Typed<Node>, evicts: bool, now: Time) -> Option<Update<Node>> {
    let conditions = &node.status.conditions;
    let ready = conditions.status("Ready");
    let is_not_ready = ready == Some(ConditionStatus::False);
    let is_unreachable = ready == Some(ConditionStatus::Unknown);
    node.edit(|wanted| {
        let taints = &mut wanted.spec.taints;
        let mut set = |key, effect, is_wanted| set_taint(taints, key, effect, is_wanted, now);
        // A node that has never reported keeps the taint that it was created with.
        if ready.is_some() {
            set(NOT_READY, NO_SCHEDULE, is_not_ready);
        }
        set(UNREACHABLE, NO_SCHEDULE, is_unreachable);
        for (key, condition) in BY_CONDITION {
            set(key, NO_SCHEDULE, conditions.is_true(condition));
        }
        set(UNSCHEDULABLE, NO_SCHEDULE, node.spec.unschedulable);
        set(NOT_READY, NO_EXECUTE, is_not_ready && evicts);
        set(UNREACHABLE, NO_EXECUTE, is_unreachable && evicts);
    })
}

fn set_taint(taints: &mut Vec<Taint>, key: &str, effect: &str, is_wanted: bool, now: Time) {
    let is_it = |taint: &Taint| taint.key == key && taint.effect == effect;
    if !is_wanted {
        taints.retain(|taint| !is_it(taint));
    } else if !taints.iter().any(is_it) {
        taints.push(Taint {
            key: key.into(),
            value: None,
            effect: effect.into(),
            time_added: Some(now),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::NODES;
    use crate::testing::{self, NOW};

    #[test]
    fn taints_follow_the_conditions_and_leave_others_alone() {
        let ready = |status| json!([{"type": "Ready", "status": status}]);
        let pressed = json!([
            {"type": "Ready", "status": "True"},
            {"type": "DiskPressure", "status": "True"},
        ]);
        // Each node has the taints `mine` and `not-ready`, with the effect NoSchedule.
        for (conditions, evicts, expected) in [
            (json!([]), true, None),
            (ready("False"), false, None),
            (ready("True"), true, Some("mine")),
            (pressed, true, Some("mine disk-pressure")),
            (
                ready("False"),
                true,
                Some("mine not-ready not-ready:NoExecute"),
            ),
            (ready("Unknown"), false, Some("mine unreachable")),
            (
                ready("Unknown"),
                true,
                Some("mine unreachable unreachable:NoExecute"),
            ),
        ] {
            let taints = ["mine", NOT_READY].map(|key| json!({"key": key, "effect": NO_SCHEDULE}));
            let status = json!({"conditions": conditions});
            let node = json!({"metadata": {}, "spec": {"taints": taints}, "status": status});
            let planned = plan(&testing::typed(NODES, &node), evicts, NOW).map(|update| {
                let taints = update.wanted.spec.taints.iter();
                let taints: Vec<_> = taints
                    .map(|it| format!("{}:{}", it.key, it.effect))
                    .collect();
                taints
                    .join(" ")
                    .replace("node.kubernetes.io/", "")
                    .replace(":NoSchedule", "")
            });
            assert_eq!(planned.as_deref(), expected, "{status} {evicts}");
        }
    }
}
