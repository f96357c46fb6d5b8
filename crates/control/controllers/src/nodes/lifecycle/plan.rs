//! When a node counts as silent, and when a failed node starts to lose its pods.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::health::{NodeHealth, has_failed, ready_status};
use super::taints::is_evicting;
use super::zones::{Zone, ZoneName};
use crate::args::NodeFlags;
use crate::cache::{Object, Typed, Update};
use crate::engine::Patch;
use crate::views::node::Node;
use crate::views::{Condition, ConditionStatus, Time};

/// How long after a node's failure its eviction is decided on. Nodes that fail together are found
/// to be silent up to a heartbeat apart, and the rate limit must see them all.
pub fn eviction_delay(flags: &NodeFlags) -> Duration {
    Duration::from_secs(5).min(flags.node_monitor_grace_period.div_f64(4.0))
}

/// How much longer the node may stay silent, or `None` if it has been silent for too long. Silence
/// counts only while we are connected to the API server, and so could have heard the node.
pub fn grace_left(
    node: &Node,
    last_heartbeat: Instant,
    connected_since: Instant,
    flags: &NodeFlags,
    now: Instant,
) -> Option<Duration> {
    let grace_period = match node.ready_condition() {
        Some(_) => flags.node_monitor_grace_period,
        None => flags.node_startup_grace_period,
    };
    grace_period.checked_sub(now.duration_since(last_heartbeat.max(connected_since)))
}

/// The status of a node that has fallen silent.
pub fn plan_silent(node: &Typed<Node>, now: Time) -> Option<Update<Node>> {
    node.edit(|node| {
        let conditions = &mut node.status.conditions;
        for r#type in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
            let (reason, message) = match conditions.get(r#type) {
                Some(_) => ("NodeStatusUnknown", "Kubelet stopped posting node status."),
                None => (
                    "NodeStatusNeverUpdated",
                    "Kubelet never posted node status.",
                ),
            };
            conditions.set(
                Condition::new(r#type, ConditionStatus::Unknown, reason, message),
                now,
            );
        }
    })
}

/// The patches that mark a node's `pods` as not Ready, if it is silent. An agent that still reports
/// knows best whether its pods can serve, even while it says that the node isn't Ready.
pub fn plan_pods(node: &Node, pods: Vec<Rc<Object>>, now: Time) -> Vec<(Rc<Object>, Patch)> {
    if ready_status(node) != Some(ConditionStatus::Unknown) {
        return Vec::new();
    }
    let not_ready = Patch::pod_condition(Condition {
        last_transition_time: Some(now),
        ..Condition::new("Ready", false, "", "")
    });
    pods.into_iter()
        .filter(|pod| pod.pod().is_ready)
        .map(|pod| (pod, not_ready.clone()))
        .collect()
}

/// The health of all nodes, as far as it bears on evictions.
pub struct ClusterHealth {
    zones: HashMap<ZoneName, Zone>,
    /// No node is Ready. The fault is then most likely ours, so no node loses its pods.
    is_all_down: bool,
    /// The longest failed come first.
    pub failed_nodes: Vec<Typed<Node>>,
}

impl ClusterHealth {
    pub fn of(nodes: impl Iterator<Item = Typed<Node>>) -> Self {
        let mut zones = HashMap::<_, Zone>::new();
        let mut failed_nodes = Vec::new();
        for node in nodes {
            let labels = &node.object.labels;
            if !labels.contains_key("node.kubernetes.io/exclude-disruption") {
                zones
                    .entry(ZoneName::of(labels))
                    .or_default()
                    .add_node(node.is_ready());
            }
            if has_failed(&node) {
                failed_nodes.push(node);
            }
        }
        failed_nodes.sort_by_key(|node| node.ready_condition()?.last_transition_time);
        Self {
            is_all_down: !zones.is_empty() && zones.values().all(|zone| zone.is_down()),
            zones,
            failed_nodes,
        }
    }
}

/// What becomes of a failed node's `NoExecute` taint.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum EvictionPlan {
    /// It has the taint, and keeps it.
    #[default]
    Leave,
    /// It is to have the taint.
    Evict,
    /// It is not to have the taint yet. Plan again after this long.
    Wait(Duration),
    /// It is not to have the taint while so many nodes are down.
    Spare,
}

/// `last_in_zone` is when a node of the same zone last got the taint.
pub fn plan_eviction(
    node: &Typed<Node>,
    health: &NodeHealth,
    cluster: &ClusterHealth,
    last_in_zone: Option<Instant>,
    flags: &NodeFlags,
    now: Instant,
) -> EvictionPlan {
    if cluster.is_all_down {
        return EvictionPlan::Spare;
    }
    if is_evicting(node) && !health.is_eviction_inherited {
        return EvictionPlan::Leave;
    }
    let zone = cluster.zones.get(&ZoneName::of(&node.object.labels));
    let Some(interval) = zone.copied().unwrap_or_default().eviction_interval(flags) else {
        return EvictionPlan::Spare;
    };
    let left_of = |delay: Duration, since: Instant| delay.checked_sub(now.duration_since(since));
    let for_zone = last_in_zone.and_then(|last| left_of(interval, last));
    let failed_since = health
        .failed_since
        .filter(|_| !health.is_eviction_inherited);
    let for_node = failed_since.and_then(|since| left_of(eviction_delay(flags), since));
    for_zone
        .max(for_node)
        .map_or(EvictionPlan::Evict, EvictionPlan::Wait)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::EvictionPlan::{Evict, Leave, Spare, Wait};
    use super::*;
    use crate::cache::resource::NODES;
    use crate::testing::{self, NOW};

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn node(ready: Option<&str>, is_tainted: bool) -> Typed<Node> {
        let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"});
        let node = json!({
            "metadata": {},
            "spec": {"taints": is_tainted.then_some([taint])},
            "status": {"conditions": ready.map(|it| [json!({"type": "Ready", "status": it})])},
        });
        testing::typed(NODES, &node)
    }

    #[test]
    fn silence_counts_from_the_last_heartbeat_or_the_end_of_an_outage() {
        let flags = NodeFlags::from_line("");
        let now = Instant::now() + seconds(1000);
        for (ready, silent_for, connected_for, expected) in [
            (Some("True"), 10, 999, Some(40)),
            (Some("True"), 51, 999, None),
            (Some("True"), 999, 5, Some(45)),
            (None, 51, 999, Some(9)),
        ] {
            let heartbeat = now - seconds(silent_for);
            let connected = now - seconds(connected_for);
            let left = grace_left(&node(ready, false), heartbeat, connected, &flags, now);
            assert_eq!(left, expected.map(seconds));
        }
    }

    #[test]
    fn a_silent_node_has_unknown_conditions() {
        let update = plan_silent(&node(Some("True"), false), NOW).unwrap();
        let conditions = update.wanted.status.conditions;
        assert!(
            conditions
                .iter()
                .all(|it| it.status == ConditionStatus::Unknown)
        );
        assert_eq!(conditions.get("Ready").unwrap().reason, "NodeStatusUnknown");
        assert_eq!(
            conditions.get("PIDPressure").unwrap().reason,
            "NodeStatusNeverUpdated"
        );
    }

    #[test]
    fn a_failed_node_loses_its_pods_only_as_its_zone_allows() {
        #[derive(Clone, Copy, Debug)]
        struct Case {
            ready_nodes: usize,
            failed_nodes: usize,
            failed_for: u64,
            since_last_in_zone: Option<u64>,
            is_tainted: bool,
            is_inherited: bool,
        }
        let usual = Case {
            ready_nodes: 5,
            failed_nodes: 1,
            failed_for: 6,
            since_last_in_zone: None,
            is_tainted: false,
            is_inherited: false,
        };
        let tainted = Case {
            is_tainted: true,
            ..usual
        };
        let inherited = Case {
            is_inherited: true,
            failed_for: 0,
            ..tainted
        };
        let flags = NodeFlags::from_line("");
        let now = Instant::now() + seconds(1000);
        for (case, expected) in [
            (usual, Evict),
            (
                Case {
                    failed_for: 2,
                    ..usual
                },
                Wait(seconds(3)),
            ),
            (
                Case {
                    since_last_in_zone: Some(3),
                    ..usual
                },
                Wait(seconds(7)),
            ),
            (
                Case {
                    failed_nodes: 9,
                    ..usual
                },
                Spare,
            ),
            (
                Case {
                    failed_nodes: 9,
                    ..tainted
                },
                Leave,
            ),
            (
                Case {
                    ready_nodes: 0,
                    ..tainted
                },
                Spare,
            ),
            (inherited, Evict),
            (
                Case {
                    failed_nodes: 9,
                    ..inherited
                },
                Spare,
            ),
        ] {
            let failed = node(Some("Unknown"), case.is_tainted);
            let ready = std::iter::repeat_n(node(Some("True"), false), case.ready_nodes);
            let nodes = ready.chain(std::iter::repeat_n(failed.clone(), case.failed_nodes));
            let health = NodeHealth {
                failed_since: Some(now - seconds(case.failed_for)),
                ..NodeHealth::new(case.is_inherited, now)
            };
            let last = case.since_last_in_zone.map(|ago| now - seconds(ago));
            let plan = plan_eviction(
                &failed,
                &health,
                &ClusterHealth::of(nodes),
                last,
                &flags,
                now,
            );
            assert_eq!(plan, expected, "{case:?}");
        }
    }

    #[test]
    fn only_a_silent_nodes_pods_are_marked_as_not_ready() {
        use crate::cache::resource::PODS;
        for (status, marked) in [("True", 0), ("False", 0), ("Unknown", 1)] {
            let ready = |status| json!({"metadata": {}, "status": {"conditions": [{"type": "Ready", "status": status}]}});
            let pods = ["True", "False"].map(|status| crate::testing::object(PODS, &ready(status)));
            let node: Node = crate::testing::view(&ready(status));
            assert_eq!(
                plan_pods(&node, pods.into(), Time::default()).len(),
                marked,
                "{status}"
            );
        }
    }
}
