//! Deletes the pods that don't tolerate a NoExecute taint of their node, or no longer do.
//!
//! A toleration's seconds are the node's time to come back. So they count by our own clock, and
//! only while we are in contact with the API server: a taint's `timeAdded` may be from before an
//! outage, and is anyone's to write.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use plimsoll_model::items;
use plimsoll_model::selectors::tolerates;
use tokio::time::Instant;

use super::taints;
use crate::engine::*;

/// How long a pod may stay on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stay {
    NotAtAll,
    For(Duration),
    ForEver,
}

/// It goes on when one taint takes the place of another, as `unreachable` does that of `not-ready`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Countdown {
    since: Instant,
    /// A later taint or toleration may add to this, but as upstream doesn't take from it.
    first_length: Duration,
}

#[derive(Default)]
struct Evictor {
    /// The NoExecute taints of each node that has any.
    taints: RefCell<HashMap<Rc<str>, Vec<Taint>>>,
    countdowns: RefCell<HashMap<Key, Countdown>>,
}

pub fn start(cx: &Rc<Context>) {
    let evictor = Rc::new(Evictor::default());
    let (by_node, by_pod) = (evictor.clone(), evictor.clone());
    cx.on(NODES, move |cx, change| by_node.notice_node(cx, change));
    cx.on(PODS, move |cx, change| {
        let pod = change.object;
        if change.new.is_none() {
            by_pod.countdowns.borrow_mut().remove(&pod.key);
        }
        if by_pod.taints.borrow().contains_key(&*pod.pod().node)
            && change.alters(|it| (it.pod().node.clone(), it.pod().shape.clone()))
        {
            cx.wake(pod.key.clone());
        }
    });
    cx.reconcile(PODS, async move |cx, pod| evictor.reconcile(cx, pod).await);
}

impl Evictor {
    fn notice_node(&self, cx: &Context, change: &Change) {
        let (name, mut known) = (&change.object.key.name, self.taints.borrow_mut());
        let present = change
            .new
            .into_iter()
            .flat_map(|node| taints(node))
            .filter(|taint| taint.effect == "NoExecute");
        let present: Vec<_> = present.collect();
        if known.remove(name).unwrap_or_default() != present {
            for pod in cx.store.on_node(name) {
                // At once, since the taint may be back before the pod's turn comes.
                if stay(items(&pod.pod().shape.tolerations), &present) == Stay::ForEver {
                    self.countdowns.borrow_mut().remove(&pod.key);
                }
                cx.wake(pod.key.clone());
            }
        }
        known.extend((!present.is_empty()).then(|| (name.clone(), present)));
    }

    /// If the pod's time is yet to come, this sets an alarm for it.
    fn is_due(&self, cx: &Context, pod: &Object) -> bool {
        let stay = match self.taints.borrow().get(&*pod.pod().node) {
            Some(taints) if pod.deleted.is_none() => {
                stay(items(&pod.pod().shape.tolerations), taints)
            }
            _ => Stay::ForEver,
        };
        match stay {
            Stay::ForEver => {
                self.countdowns.borrow_mut().remove(&pod.key);
                false
            }
            Stay::For(length) => {
                let now = Instant::now();
                let new = Countdown {
                    since: now,
                    first_length: length,
                };
                let countdown = *self
                    .countdowns
                    .borrow_mut()
                    .entry(pod.key.clone())
                    .or_insert(new);
                let left = countdown.left(length, cx.store.contact.since(now), now);
                if !left.is_zero() {
                    cx.wake_in(&pod.key, left);
                }
                left.is_zero()
            }
            Stay::NotAtAll => true,
        }
    }

    async fn reconcile(&self, cx: &Context, pod: &Object) -> Outcome {
        if !self.is_due(cx, pod) {
            return Ok(());
        }
        let (mut status, message) = (json!({}), "Taint manager: deleting due to NoExecute taint");
        let condition = set_condition(
            &mut status,
            "DisruptionTarget",
            "True",
            "DeletionByTaintManager",
            message,
        );
        condition["observedGeneration"] = json!(pod.generation);
        cx.amend(pod, "/status", json!({"status": status})).await?;
        // An outage that had only just begun shows in how long that answer took. The disruption
        // controller takes the condition off a pod that stays.
        if cx
            .store
            .by_uid(pod.uid.as_str())
            .is_some_and(|pod| self.is_due(cx, &pod))
        {
            cx.delete(pod).await?;
            cx.note(
                pod,
                "TaintManagerEviction",
                format!("Marking for deletion Pod {}", pod.key),
            );
        }
        Ok(())
    }
}

/// For each taint, the first toleration that matches it counts.
fn stay(tolerations: &[Toleration], taints: &[Taint]) -> Stay {
    let under = |taint| match tolerations
        .iter()
        .find(|it| tolerates(std::slice::from_ref(it), taint))
    {
        None => Stay::NotAtAll,
        Some(Toleration {
            toleration_seconds: None | Some(i64::MAX),
            ..
        }) => Stay::ForEver,
        Some(Toleration {
            toleration_seconds: Some(seconds),
            ..
        }) => Stay::For(Duration::from_secs(
            (*seconds).try_into().unwrap_or_default(),
        )),
    };
    taints.iter().map(under).min().unwrap_or(Stay::ForEver)
}

impl Countdown {
    fn left(self, length: Duration, in_contact_since: Instant, now: Instant) -> Duration {
        length
            .max(self.first_length)
            .saturating_sub(now.duration_since(self.since.max(in_contact_since)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::engine::testing::{self, odd_time};

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn a_countdown_starts_over_after_an_outage_and_is_never_cut_short() {
        let start = Instant::now();
        let (countdown, now) = (
            Countdown {
                since: start,
                first_length: seconds(300),
            },
            start + seconds(290),
        );
        assert_eq!(countdown.left(seconds(300), start, now), seconds(10));
        assert_eq!(
            countdown.left(seconds(300), now - seconds(5), now),
            seconds(295)
        );
        assert_eq!(
            [0, 400].map(|length| countdown.left(seconds(length), start, now)),
            [seconds(10), seconds(110)]
        );
    }

    proptest! {
        #![proptest_config(testing::seeded(32))]

        #[test]
        fn the_stay_is_the_tolerations_whenever_the_taint_was_added(
            (time, _) in odd_time(),
            tolerated in prop::sample::select(vec![i64::MIN, -1, 0, 300, i64::MAX - 1]),
        ) {
            let taint = |key: &str| json!({"key": key, "effect": "NoExecute", "timeAdded": time});
            let node = Object::fixture(NODES, &json!({"metadata": {}, "spec": {"taints": [taint("a"), taint("b")]}}));
            let tolerations = json!([
                {"key": "a", "operator": "Exists", "tolerationSeconds": tolerated},
                {"operator": "Exists"},
            ]);
            let tolerations: Vec<Toleration> = serde_json::from_value(tolerations).unwrap();
            let length = seconds(tolerated.max(0) as u64);
            prop_assert_eq!(stay(&tolerations, &taints(&node)), Stay::For(length));
            prop_assert_eq!(stay(&tolerations[..1], &taints(&node)), Stay::NotAtAll);
            let now = Instant::now();
            prop_assert_eq!(Countdown { since: now, first_length: length }.left(length, now, now), length);
        }
    }
}
