//! Resets the `DisruptionTarget` condition of a pod that was about to be deleted, and wasn't.

use super::plan::DELETION_TIMEOUT_SECONDS;
use crate::cache::resource::PODS;
use crate::cache::{Change, Key, Object};
use crate::engine::{Context, Patch};
use crate::error::Result;
use crate::views::Time;

/// These pods share the queue with budgets, under names with this prefix. No budget's name has a
/// slash.
const POD_PREFIX: &str = "pod/";

/// Enqueues the changed pod if it has the condition.
pub fn enqueue_if_targeted(cx: &Context, change: &Change) {
    if let Some(pod) = change.new.filter(|pod| stale_at(pod).is_some()) {
        cx.enqueue(pod.key.with_name(&format!("{POD_PREFIX}{}", pod.name())));
    }
}

/// The pod's key, if this key from the queue stands for a pod.
pub fn pod_of_queue_key(key: &Key) -> Option<Key> {
    Some(key.with_name(key.name.strip_prefix(POD_PREFIX)?))
}

pub async fn reconcile(cx: &Context, queue_key: &Key, pod: &Key) -> Result {
    let Some(pod) = cx.cache.get(PODS, pod) else {
        return Ok(());
    };
    match plan(&pod, cx.now()) {
        Plan::Keep => {}
        Plan::RequeueAt(time) => cx.enqueue_at(queue_key, time),
        // The patch fails if the pod has changed, so that a new disruption keeps its condition.
        Plan::Reset(patch) => cx.patch_unchanged(&pod, &patch).await?,
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Plan {
    Keep,
    RequeueAt(Time),
    Reset(Patch),
}

fn plan(pod: &Object, now: Time) -> Plan {
    match stale_at(pod) {
        None => Plan::Keep,
        Some(time) if now < time => Plan::RequeueAt(time),
        Some(_) => Plan::Reset(Patch::ResetPodCondition("DisruptionTarget", now)),
    }
}

fn stale_at(pod: &Object) -> Option<Time> {
    let since = pod.pod().disruption_target_since?;
    pod.is_active()
        .then_some(since.plus_seconds(DELETION_TIMEOUT_SECONDS))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{NOW, object};

    #[test]
    fn the_condition_is_reset_if_no_deletion_follows_in_two_minutes() {
        let reset = Patch::ResetPodCondition("DisruptionTarget", NOW);
        for (age, deletion, expected) in [
            (119, None, Plan::RequeueAt(NOW.plus_seconds(1))),
            (120, None, Plan::Reset(reset)),
            (120, Some(NOW), Plan::Keep),
        ] {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "lastTransitionTime": NOW.plus_seconds(-age),
            });
            let pod = json!({
                "metadata": {"deletionTimestamp": deletion},
                "status": {"conditions": [condition]},
            });
            assert_eq!(plan(&object(PODS, &pod), NOW), expected);
        }
    }
}
