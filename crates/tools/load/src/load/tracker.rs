//! When each pod of a batch was seen to reach each stage. No I/O and no clock.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::Deserialize;

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Scheduled,
    Started,
    Ready,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Scheduled, Self::Started, Self::Ready];

    pub fn name(self) -> &'static str {
        ["scheduled", "started", "ready"][self as usize]
    }
}

/// As little of a pod as tells its stage: decoding is part of every latency that we report.
#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub uid: String,
    #[serde(default)]
    labels: Labels,
}

/// On a workload's pods: the number of the object that led to each.
pub const OBJECT_LABEL: &str = "plimsoll.io/load-object";

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "plimsoll.io/load-object")]
    object: Option<String>,
}

impl Metadata {
    pub fn object(&self) -> Option<usize> {
        self.labels.object.as_ref()?.parse().ok()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<serde::de::IgnoredAny>,
    waiting: Option<Condition>,
}

impl Pod {
    pub fn has_reached(&self, stage: Stage) -> bool {
        let Status {
            conditions,
            container_statuses: containers,
            ..
        } = &self.status;
        match stage {
            Stage::Scheduled => self.spec.node_name.is_some(),
            Stage::Started => {
                !containers.is_empty() && containers.iter().all(|each| each.state.running.is_some())
            }
            // A Job's pod may finish before any status shows it Ready.
            Stage::Ready if self.status.phase == "Succeeded" => true,
            Stage::Ready => conditions
                .iter()
                .any(|each| each.r#type == "Ready" && each.status == "True"),
        }
    }

    /// Why it isn't Ready, in the cluster's words.
    fn obstacle(&self) -> String {
        let status = &self.status;
        let waiting = status
            .container_statuses
            .iter()
            .filter_map(|each| each.state.waiting.as_ref());
        let unmet = status
            .conditions
            .iter()
            .filter(|each| each.status != "True");
        let others = waiting
            .chain(unmet)
            .map(|each| (&each.reason, &each.message));
        let mut causes = std::iter::once((&status.reason, &status.message)).chain(others);
        match causes.find(|(reason, _)| !reason.is_empty()) {
            Some((reason, message)) if message.is_empty() => reason.clone(),
            Some((reason, message)) => format!("{reason}: {message}"),
            None => status.phase.clone(),
        }
    }
}

struct Timeline {
    created: Instant,
    reached: [Option<Duration>; 3],
    /// It is Ready, or never will be.
    settled: bool,
    obstacle: String,
}

#[derive(Default)]
pub struct Tracker {
    pods: BTreeMap<String, Timeline>,
    settled: usize,
}

impl Tracker {
    /// Call it just before sending the request.
    pub fn creating(&mut self, name: String, now: Instant) {
        let obstacle = "no such pod appeared".into();
        self.pods.insert(
            name,
            Timeline {
                created: now,
                reached: [None; 3],
                settled: false,
                obstacle,
            },
        );
    }

    pub fn changed(&mut self, pod: &Pod, now: Instant) {
        self.changed_as(&pod.metadata.name, pod, now);
    }

    /// For a pod that is tracked under another name. Returns whether this settled it.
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
        timeline.obstacle = pod.obstacle();
        timeline.settled = pod.has_reached(Stage::Ready) || pod.status.phase == "Failed";
        self.settled += usize::from(timeline.settled);
        timeline.settled
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(timeline) = self.pods.get_mut(name).filter(|timeline| !timeline.settled) {
            (timeline.settled, timeline.obstacle) = (true, "deleted by someone else".into());
            self.settled += 1;
        }
    }

    pub fn created(&self) -> usize {
        self.pods.len()
    }

    pub fn settled(&self) -> usize {
        self.settled
    }

    /// From the create, for each pod that got so far.
    pub fn latencies(&self, stage: Stage) -> impl Iterator<Item = Duration> {
        self.pods
            .values()
            .filter_map(move |timeline| timeline.reached[stage as usize])
    }

    /// From the first create to the last Ready.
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
        pods.map(|(name, timeline)| (&**name, &*timeline.obstacle))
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
        let (start, mut tracker) = (Instant::now(), Tracker::default());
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
        tracker.changed(&pod("stranger", ready()), at(600));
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
        let (now, mut tracker) = (Instant::now(), Tracker::default());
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
