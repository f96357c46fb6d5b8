//! Which pods the pod garbage collector removes.

use std::rc::Rc;
use std::time::Duration;

use plimsoll_model::PodPhase;
use tokio::time::Instant;

use crate::cache::Object;
use crate::engine::{Patch, PodStatusPatch};
use crate::views::node::Node;
use crate::views::node_taints::NodeTaints;
use crate::views::{Condition, Time};

/// A node that comes back within this time, as one that registers anew does, keeps its pods.
pub const QUARANTINE: Duration = Duration::from_secs(40);

/// A pod to delete with no grace period.
#[derive(Debug, PartialEq)]
pub struct Removal {
    pub pod: Rc<Object>,
    /// A pod that hasn't terminated is marked as failed first, so that a Job can count it.
    pub mark_failed: Option<Patch>,
}

impl Removal {
    fn new(pod: &Rc<Object>, condition: Option<Condition>) -> Self {
        let status = PodStatusPatch {
            phase: Some(PodPhase::Failed),
            observed_generation: Some(pod.generation),
            conditions: Vec::from_iter(condition),
        };
        Self {
            pod: pod.clone(),
            mark_failed: (!pod.pod().phase.is_terminal()).then_some(Patch::PodStatus(status)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum NodeState {
    InService,
    OutOfService,
    /// The cache doesn't have the node.
    Missing {
        since: Instant,
    },
}

#[derive(Debug, PartialEq)]
pub enum NodePlan {
    Remove(Vec<Removal>),
    Wait(Duration),
    /// The API server must first confirm that the node is gone.
    RemoveIfNodeIsGone(Vec<Removal>),
}

/// Whether an operator has declared the node shut down, and it doesn't say otherwise.
pub fn is_out_of_service(node: &Object) -> bool {
    // This runs for each event of a terminating pod, so the status is parsed only if needed.
    let taints = node.view::<NodeTaints>().unwrap_or_default().untimed();
    taints
        .iter()
        .any(|taint| taint.key == "node.kubernetes.io/out-of-service")
        && node.view::<Node>().is_ok_and(|node| !node.is_ready())
}

/// Whether the pod is being deleted, and has no node whose agent would finish that.
pub fn is_deleted_unscheduled(pod: &Object) -> bool {
    pod.is_being_deleted() && pod.unreadable().is_none() && pod.pod().node_name.is_empty()
}

pub fn plan_unscheduled(pod: &Rc<Object>) -> Option<Removal> {
    is_deleted_unscheduled(pod).then(|| Removal::new(pod, None))
}

/// Plans for the `pods` of one node. `now` and `instant` are the same moment.
pub fn plan_node(node: NodeState, pods: &[Rc<Object>], now: Time, instant: Instant) -> NodePlan {
    match node {
        NodeState::InService => NodePlan::Remove(Vec::new()),
        NodeState::OutOfService => {
            let terminating = pods.iter().filter(|pod| pod.is_being_deleted());
            NodePlan::Remove(terminating.map(|pod| Removal::new(pod, None)).collect())
        }
        NodeState::Missing { since } => {
            if let Some(left) = QUARANTINE.checked_sub(instant.duration_since(since)) {
                return NodePlan::Wait(left);
            }
            let removal = |pod: &Rc<Object>| {
                let message = "PodGC: node no longer exists";
                let condition =
                    Condition::disruption_target("DeletionByPodGC", message, pod.generation, now);
                Removal::new(pod, Some(condition))
            };
            NodePlan::RemoveIfNodeIsGone(pods.iter().map(removal).collect())
        }
    }
}

/// Removes the terminated pods beyond `threshold`: evicted ones first, and then the oldest. A
/// threshold of 0 or less keeps all.
pub fn plan_terminated(mut pods: Vec<Rc<Object>>, threshold: i64) -> Vec<Removal> {
    let Ok(threshold @ 1..) = usize::try_from(threshold) else {
        return Vec::new();
    };
    pods.retain(|pod| pod.pod().phase.is_terminal() && !pod.is_being_deleted());
    let excess = pods.len().saturating_sub(threshold);
    if excess > 0 {
        pods.sort_by_cached_key(|pod| {
            let is_evicted = pod.pod().terminal_status().reason == "Evicted";
            (!is_evicted, pod.creation_timestamp, pod.key.name.clone())
        });
    }
    pods.iter()
        .take(excess)
        .map(|pod| Removal::new(pod, None))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{self, NOW, with};

    fn pod(name: &str, changes: Value) -> Rc<Object> {
        let pod = json!({
            "metadata": {"name": name, "creationTimestamp": NOW},
            "spec": {"nodeName": "n"},
            "status": {"phase": "Running"},
        });
        testing::object(PODS, &with(pod, changes))
    }

    fn describe(removals: &[Removal]) -> Vec<String> {
        let one = |removal: &Removal| match &removal.mark_failed {
            Some(Patch::PodStatus(status)) => {
                let reason = status.conditions.first().map_or("", |it| &it.reason);
                format!("fail {} {reason}", removal.pod.name())
                    .trim()
                    .to_owned()
            }
            _ => removal.pod.name().to_owned(),
        };
        removals.iter().map(one).collect()
    }

    #[test]
    fn a_node_loses_its_pods_only_when_it_is_out_of_service_or_long_gone() {
        let pods = [
            pod("running", json!({})),
            pod("deleted", json!({"metadata": {"deletionTimestamp": NOW}})),
            pod("done", json!({"status": {"phase": "Succeeded"}})),
        ];
        let since = Instant::now();
        let missing = NodeState::Missing { since };
        let all =
            r#"confirm, ["fail running DeletionByPodGC", "fail deleted DeletionByPodGC", "done"]"#;
        for (node, seconds, expected) in [
            (NodeState::InService, 0, "[]"),
            (NodeState::OutOfService, 0, r#"["fail deleted"]"#),
            (missing, 39, "wait 1s"),
            (missing, 41, all),
        ] {
            let planned = match plan_node(node, &pods, NOW, since + Duration::from_secs(seconds)) {
                NodePlan::Remove(it) => format!("{:?}", describe(&it)),
                NodePlan::Wait(delay) => format!("wait {delay:?}"),
                NodePlan::RemoveIfNodeIsGone(it) => format!("confirm, {:?}", describe(&it)),
            };
            assert_eq!(planned, expected);
        }
    }

    #[test]
    fn only_a_deleted_pod_that_is_known_to_have_no_node_is_removed_as_unscheduled() {
        let deleted = json!({"deletionTimestamp": NOW});
        for (changes, is_removed) in [
            (
                json!({"metadata": deleted, "spec": {"nodeName": null}}),
                true,
            ),
            (json!({"spec": {"nodeName": null}}), false),
            (json!({"metadata": deleted}), false),
            (
                json!({"metadata": deleted, "spec": {"volumes": "unreadable"}}),
                false,
            ),
        ] {
            let removal = plan_unscheduled(&pod("p", changes.clone()));
            assert_eq!(removal.is_some(), is_removed, "{changes}");
        }
    }

    #[test]
    fn terminated_pods_beyond_the_threshold_go_evicted_first_and_then_by_age() {
        let failed = |name, age: i64, reason: &str| {
            let metadata = json!({"creationTimestamp": NOW.plus_seconds(-age)});
            pod(
                name,
                json!({"metadata": metadata, "status": {"phase": "Failed", "reason": reason}}),
            )
        };
        let pods = vec![
            failed("new", 1, ""),
            failed("old", 9, ""),
            failed("evicted", 0, "Evicted"),
            pod("running", json!({})),
        ];
        let cases: [(_, &[&str]); 5] = [
            (3, &[]),
            (2, &["evicted"]),
            (1, &["evicted", "old"]),
            (0, &[]),
            (-1, &[]),
        ];
        for (threshold, expected) in cases {
            assert_eq!(
                describe(&plan_terminated(pods.clone(), threshold)),
                expected
            );
        }
    }
}
