//! How long a pod may stay on a tainted node.
//!
//! A toleration's seconds are the node's time to come back. So they count by our own clock, and
//! only while we are connected to the API server. A taint's `timeAdded` plays no part: it may be
//! from before an outage, and anyone may write it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::items;
use plimsoll_model::selectors::tolerates;
use tokio::time::Instant;

use crate::cache::Object;
use crate::engine::Patch;
use crate::views::{Condition, Time};

/// For how long a pod tolerates its node's taints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tolerated {
    NotAtAll,
    For(Duration),
    ForEver,
}

/// A pod's countdown goes on when one taint takes the place of another, as `unreachable` does that
/// of `not-ready`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Countdown {
    since: Instant,
    /// A later taint or toleration may add to this. As upstream, it doesn't take from it.
    first_length: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    Keep,
    Wait {
        countdown: Countdown,
        left: Duration,
    },
    Evict,
}

/// For each taint, the first toleration that matches it counts.
pub fn tolerated(pod: &Object, taints: &[Taint]) -> Tolerated {
    let tolerations = items(&pod.pod().spec.tolerations);
    let under = |taint| {
        let first = tolerations
            .iter()
            .find(|it| tolerates(std::slice::from_ref(it), taint));
        match first.map(|toleration| toleration.toleration_seconds) {
            None => Tolerated::NotAtAll,
            Some(None | Some(i64::MAX)) => Tolerated::ForEver,
            Some(Some(seconds)) => {
                Tolerated::For(Duration::from_secs(seconds.max(0).unsigned_abs()))
            }
        }
    };
    taints.iter().map(under).min().unwrap_or(Tolerated::ForEver)
}

/// `taints` are the node's `NoExecute` taints, and `countdown` is from the last plan for the pod.
pub fn plan(
    pod: &Object,
    taints: &[Taint],
    countdown: Option<Countdown>,
    connected_since: Instant,
    now: Instant,
) -> Plan {
    // A pod that is going anyway still gets the condition, by which a Job may excuse its failure.
    if pod.is_being_deleted() && pod.pod().disruption_target_since.is_some() {
        return Plan::Keep;
    }
    let length = match tolerated(pod, taints) {
        Tolerated::ForEver => return Plan::Keep,
        Tolerated::NotAtAll => return Plan::Evict,
        Tolerated::For(length) => length,
    };
    let countdown = countdown.unwrap_or(Countdown {
        since: now,
        first_length: length,
    });
    let passed = now.duration_since(countdown.since.max(connected_since));
    match length.max(countdown.first_length).saturating_sub(passed) {
        Duration::ZERO => Plan::Evict,
        left => Plan::Wait { countdown, left },
    }
}

/// Tells the pod's owner why the pod is about to be deleted.
pub fn disruption_patch(pod: &Object, now: Time) -> Patch {
    let message = "Taint manager: deleting due to NoExecute taint";
    let reason = "DeletionByTaintManager";
    Patch::pod_condition(Condition::disruption_target(
        reason,
        message,
        pod.generation,
        now,
    ))
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{self, odd_time};
    use crate::views::node_taints::NodeTaints;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn pod(tolerations: Value) -> Rc<Object> {
        testing::object(
            PODS,
            &json!({"metadata": {}, "spec": {"tolerations": tolerations}}),
        )
    }

    /// The taints `a` and `b`.
    fn taints(time_added: &str) -> Vec<Taint> {
        let taint = |key| json!({"key": key, "effect": "NoExecute", "timeAdded": time_added});
        testing::view::<NodeTaints>(&json!({"spec": {"taints": [taint("a"), taint("b")]}}))
            .untimed()
    }

    #[test]
    fn a_countdown_starts_over_after_an_outage_and_is_never_cut_short() {
        let start = Instant::now();
        let countdown = Countdown {
            since: start,
            first_length: seconds(300),
        };
        let wait = |left| Plan::Wait {
            countdown,
            left: seconds(left),
        };
        // Each case: the toleration's seconds, when the last outage ended, the time, and the plan.
        for (tolerated, connected, now, expected) in [
            (Some(300), 0, 290, wait(10)),
            (Some(300), 0, 300, Plan::Evict),
            (Some(300), 285, 290, wait(295)),
            (Some(0), 0, 290, wait(10)),
            (Some(400), 0, 290, wait(110)),
            (None, 0, 999, Plan::Keep),
        ] {
            let pod = pod(json!([{"operator": "Exists", "tolerationSeconds": tolerated}]));
            let taints = taints("2020-01-01T00:00:00Z");
            let connected = start + seconds(connected);
            let planned = plan(
                &pod,
                &taints,
                Some(countdown),
                connected,
                start + seconds(now),
            );
            assert_eq!(planned, expected);
        }
    }

    proptest! {
        #![proptest_config(testing::seeded(32))]

        #[test]
        fn a_toleration_lasts_its_seconds_whenever_the_taint_was_added(
            (time, _) in odd_time(),
            length in prop::sample::select(vec![i64::MIN, -1, 0, 300, i64::MAX - 1]),
        ) {
            let of_a = json!({"key": "a", "operator": "Exists", "tolerationSeconds": length});
            let of_both = pod(json!([of_a, {"operator": "Exists"}]));
            let length = seconds(length.max(0) as u64);
            prop_assert_eq!(tolerated(&of_both, &taints(time)), Tolerated::For(length));
            prop_assert_eq!(tolerated(&pod(json!([of_a])), &taints(time)), Tolerated::NotAtAll);
            let now = Instant::now();
            match plan(&of_both, &taints(time), None, now, now) {
                Plan::Wait { left, .. } => prop_assert_eq!(left, length),
                other => prop_assert!(other == Plan::Evict && length.is_zero()),
            }
        }
    }

    #[test]
    fn a_terminating_pod_is_left_alone_once_it_is_marked() {
        let taints = [Taint {
            key: "k".into(),
            effect: "NoExecute".into(),
            ..Taint::default()
        }];
        let marked = json!([{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": testing::NOW}]);
        for (conditions, expected) in [(json!([]), Plan::Evict), (marked, Plan::Keep)] {
            let pod = json!({"metadata": {"deletionTimestamp": testing::NOW}, "status": {"conditions": conditions}});
            let now = Instant::now();
            assert_eq!(
                plan(&testing::object(PODS, &pod), &taints, None, now, now),
                expected
            );
        }
    }
}
