//! Counts the pods that are ready, and those that have been ready for `minReadySeconds`.

use std::rc::Rc;

use crate::cache::Object;
use crate::views::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Readiness {
    pub ready: i64,
    pub available: i64,
    /// When the next pod becomes available. No watch reports that, so its owner must be requeued.
    pub next_available_at: Option<Time>,
}

impl Readiness {
    pub fn of<'a>(
        pods: impl IntoIterator<Item = &'a Rc<Object>>,
        min_ready_seconds: i64,
        now: Time,
    ) -> Self {
        let mut counts = Self::default();
        let summaries = pods.into_iter().map(|pod| pod.pod());
        for pod in summaries.filter(|pod| pod.is_ready) {
            counts.ready = counts.ready.saturating_add(1);
            if pod.is_available(min_ready_seconds, now) {
                counts.available = counts.available.saturating_add(1);
                continue;
            }
            let waited_until = pod.ready_transition_time.plus_seconds(min_ready_seconds);
            let available_at = waited_until.plus_seconds(1);
            if counts.next_available_at.is_none_or(|at| available_at < at) {
                counts.next_available_at = Some(available_at);
            }
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{self, NOW};

    #[test]
    fn a_pod_is_available_once_it_has_been_ready_for_long_enough() {
        let pods = [("True", -11), ("True", -3), ("True", -10), ("False", -99)];
        let pods = pods.map(|(status, seconds)| {
            let since = NOW.plus_seconds(seconds);
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
            let pod = json!({"metadata": {}, "status": {"conditions": [ready]}});
            testing::object(PODS, &pod)
        });
        let expected = Readiness {
            ready: 3,
            available: 1,
            next_available_at: Some(NOW.plus_seconds(1)),
        };
        assert_eq!(Readiness::of(&pods, 10, NOW), expected);
    }
}
