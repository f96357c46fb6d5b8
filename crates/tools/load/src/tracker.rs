//! Records when each pod was seen to reach each stage. It does no I/O and reads no clock.
//!
//! A pod has *settled* once it is Ready, has failed, or was deleted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::pod::{Pod, Stage};

struct Timeline {
    created: Instant,
    /// The time from the create to each [`Stage`].
    reached: [Option<Duration>; 3],
    settled: bool,
    why_not_ready: String,
}

/// The timelines of a run's pods, by name.
#[derive(Default)]
pub struct Tracker {
    pods: BTreeMap<String, Timeline>,
    settled: usize,
}

impl Tracker {
    /// Starts a pod's timeline. Call it just before sending the create.
    pub fn creating(&mut self, name: String, now: Instant) {
        let why_not_ready = "no such pod appeared".into();
        self.pods.insert(
            name,
            Timeline {
                created: now,
                reached: [None; 3],
                settled: false,
                why_not_ready,
            },
        );
    }

    /// Records a pod's new status.
    pub fn changed(&mut self, pod: &Pod, now: Instant) {
        self.changed_as(&pod.metadata.name, pod, now);
    }

    /// Like [`Self::changed`], for a pod that is tracked under `name`. It returns whether this
    /// change settled the pod.
    pub fn changed_as(&mut self, name: &str, pod: &Pod, now: Instant) -> bool {
        let Some(timeline) = self.pods.get_mut(name).filter(|timeline| !timeline.settled) else {
            return false;
        };
        // A stage implies those before it, whether or not a status showed them.
        let stages = Stage::ALL
            .iter()
            .rposition(|stage| pod.has_reached(*stage))
            .map_or(0, |last| last + 1);
        for reached in &mut timeline.reached[..stages] {
            reached.get_or_insert(now - timeline.created);
        }
        timeline.why_not_ready = pod.why_not_ready();
        timeline.settled = pod.has_reached(Stage::Ready) || pod.has_failed();
        self.settled += usize::from(timeline.settled);
        timeline.settled
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(timeline) = self.pods.get_mut(name).filter(|timeline| !timeline.settled) {
            timeline.settled = true;
            timeline.why_not_ready = "deleted by someone else".into();
            self.settled += 1;
        }
    }

    pub fn created(&self) -> usize {
        self.pods.len()
    }

    pub fn settled(&self) -> usize {
        self.settled
    }

    /// The time from the create to `stage`, for each pod that reached it.
    pub fn latencies(&self, stage: Stage) -> impl Iterator<Item = Duration> {
        self.pods
            .values()
            .filter_map(move |timeline| timeline.reached[stage as usize])
    }

    /// The time from the first create until the last pod was Ready.
    pub fn span(&self) -> Option<Duration> {
        let first = self.pods.values().map(|timeline| timeline.created).min()?;
        let ready =
            |timeline: &Timeline| Some(timeline.created + timeline.reached[Stage::Ready as usize]?);
        Some(self.pods.values().filter_map(ready).max()? - first)
    }

    /// Each created pod that never became Ready, and why.
    pub fn not_ready(&self) -> impl Iterator<Item = (&str, &str)> {
        let pods = self
            .pods
            .iter()
            .filter(|(_, timeline)| timeline.reached[Stage::Ready as usize].is_none());
        pods.map(|(name, timeline)| (&**name, &*timeline.why_not_ready))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(name: &str, status: Value) -> Pod {
        serde_json::from_value(
            json!({"metadata": {"name": name}, "spec": {"nodeName": "n"}, "status": status}),
        )
        .unwrap()
    }

    fn ready() -> Value {
        json!({"conditions": [{"type": "Ready", "status": "True"}]})
    }

    #[test]
    fn each_stage_keeps_the_time_at_which_it_was_first_seen() {
        let start = Instant::now();
        let mut tracker = Tracker::default();
        let at = |millis| start + Duration::from_millis(millis);
        tracker.creating("a".into(), at(0));
        tracker.creating("b".into(), at(100));
        tracker.changed(&pod("a", json!({})), at(5));
        tracker.changed(
            &pod(
                "a",
                json!({"containerStatuses": [{"state": {"running": {}}}]}),
            ),
            at(70),
        );
        tracker.changed(&pod("a", ready()), at(90));
        tracker.changed(&pod("b", ready()), at(130));
        tracker.changed(&pod("a", ready()), at(500));
        tracker.changed(&pod("untracked", ready()), at(600));
        let millis = |stage| {
            tracker
                .latencies(stage)
                .map(|each| each.as_millis())
                .collect::<Vec<_>>()
        };
        assert_eq!(Stage::ALL.map(millis), [[5, 30], [70, 30], [90, 30]]);
        assert_eq!(
            (tracker.settled(), tracker.span()),
            (2, Some(Duration::from_millis(130)))
        );
    }

    #[test]
    fn pods_that_never_become_ready_say_why() {
        let now = Instant::now();
        let mut tracker = Tracker::default();
        for name in ["deleted", "failed", "waiting"] {
            tracker.creating(name.into(), now);
        }
        tracker.deleted("deleted");
        tracker.changed(
            &pod(
                "failed",
                json!({"phase": "Failed", "reason": "OutOfpods", "message": "full"}),
            ),
            now,
        );
        let waiting =
            json!({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]});
        tracker.changed(&pod("waiting", waiting), now);
        assert_eq!(
            tracker.not_ready().collect::<Vec<_>>(),
            [
                ("deleted", "deleted by someone else"),
                ("failed", "OutOfpods: full"),
                ("waiting", "ErrImagePull")
            ]
        );
        assert_eq!((tracker.settled(), tracker.span()), (2, None));
    }
}
