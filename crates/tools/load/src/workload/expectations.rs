//! Matches the pods that controllers create to the objects that we created, so that each pod is
//! timed from its object's create. It does no I/O and reads no clock.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use plimsoll_api::WatchEvent;

use crate::pod::Pod;
use crate::tracker::Tracker;

/// The pods that each object should lead to. Each of them holds a `T` until it settles.
pub struct Expectations<T> {
    pub tracker: Tracker,
    /// Indexed by the object's number.
    objects: Vec<ObjectPods<T>>,
    /// The descriptions of the objects that have pods.
    descriptions: HashSet<String>,
    /// The pods that exist, by UID.
    pods: HashMap<String, ExistingPod<T>>,
}

/// A pod that should appear and become Ready.
struct ExpectedPod<T> {
    /// Its name in the tracker, since its real name isn't known in advance.
    name: String,
    _held: T,
}

struct ObjectPods<T> {
    /// The expected pods that haven't appeared yet.
    unmatched: Vec<ExpectedPod<T>>,
    /// The number of its pods that exist.
    existing: usize,
}

struct ExistingPod<T> {
    object: usize,
    /// It is `None` once the pod has settled, or if the pod is one more than was expected.
    expected: Option<ExpectedPod<T>>,
}

impl<T: Clone> Expectations<T> {
    pub fn new() -> Self {
        Self {
            tracker: Tracker::default(),
            objects: Vec::new(),
            descriptions: HashSet::new(),
            pods: HashMap::new(),
        }
    }

    /// Starts the timelines of an object's pods. Call it just before creating the object. It
    /// returns the object's number, which its pods must carry in their label.
    pub fn expect(&mut self, description: &str, pods: usize, held: &T, now: Instant) -> usize {
        let number = self.objects.len();
        // The tracker needs unique names, but two objects may have the same description, as when
        // the server generates their names.
        let mut description = description.to_owned();
        if pods > 0 && !self.descriptions.insert(description.clone()) {
            description += &format!(" (object {number})");
        }
        let mut unmatched = Vec::with_capacity(pods);
        for pod in (1..=pods).rev() {
            let name = match pods {
                1 => description.clone(),
                _ => format!("{description}, pod {pod}"),
            };
            self.tracker.creating(name.clone(), now);
            unmatched.push(ExpectedPod {
                name,
                _held: held.clone(),
            });
        }
        self.objects.push(ObjectPods {
            unmatched,
            existing: 0,
        });
        number
    }

    /// Whether any pod of the object with this number exists.
    pub fn has_pods(&self, object: usize) -> bool {
        self.objects[object].existing > 0
    }

    pub fn observe(&mut self, event: WatchEvent<Pod>, now: Instant) {
        match event {
            WatchEvent::Changed(pod) => self.changed(&pod, now),
            WatchEvent::Deleted(pod) => self.deleted(&pod.metadata.uid),
            WatchEvent::Listed(pods) => {
                let listed: HashSet<_> = pods.iter().map(|pod| &pod.metadata.uid).collect();
                let gone = self.pods.keys().filter(|uid| !listed.contains(uid));
                for uid in Vec::from_iter(gone.cloned()) {
                    self.deleted(&uid);
                }
                for pod in &pods {
                    self.changed(pod, now);
                }
            }
        }
    }

    /// A pod beyond those expected, such as the replacement for a failed one, isn't timed.
    fn changed(&mut self, pod: &Pod, now: Instant) {
        let Some(object) = pod.metadata.object_number() else {
            return;
        };
        let Some(object_pods) = self.objects.get_mut(object) else {
            return;
        };
        let existing = self
            .pods
            .entry(pod.metadata.uid.clone())
            .or_insert_with(|| {
                object_pods.existing += 1;
                let expected = object_pods.unmatched.pop();
                ExistingPod { object, expected }
            });
        if let Some(expected) = &existing.expected {
            let has_settled = self.tracker.changed_as(&expected.name, pod, now);
            if has_settled {
                existing.expected = None;
            }
        }
    }

    fn deleted(&mut self, uid: &str) {
        let Some(pod) = self.pods.remove(uid) else {
            return;
        };
        self.objects[pod.object].existing -= 1;
        if let Some(expected) = pod.expected {
            self.tracker.deleted(&expected.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{rc::Rc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::object::OBJECT_LABEL;
    use crate::pod::Stage;

    fn pod(uid: &str, ready: &str) -> Pod {
        let metadata = json!({"name": uid, "uid": uid, "labels": {OBJECT_LABEL: "0"}});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
    }

    #[test]
    fn pods_are_timed_from_their_object_and_one_that_was_lost_is_not_made_good() {
        let start = Instant::now();
        let held = Rc::new(());
        let mut expectations = Expectations::new();
        let later = start + Duration::from_millis(40);
        assert_eq!(expectations.expect("web", 2, &held, start), 0);
        expectations.observe(WatchEvent::Changed(pod("a", "False")), start);
        expectations.observe(WatchEvent::Changed(pod("b", "False")), start);
        assert_eq!(Rc::strong_count(&held), 3);
        expectations.observe(
            WatchEvent::Listed(vec![pod("a", "True"), pod("c", "True")]),
            later,
        );
        assert_eq!(
            expectations
                .tracker
                .latencies(Stage::Ready)
                .collect::<Vec<_>>(),
            [later - start]
        );
        assert_eq!(
            expectations.tracker.not_ready().collect::<Vec<_>>(),
            [("web, pod 2", "deleted by someone else")]
        );
        assert_eq!(
            (Rc::strong_count(&held), expectations.has_pods(0)),
            (1, true)
        );
        expectations.observe(WatchEvent::Listed(Vec::new()), later);
        assert!(!expectations.has_pods(0));
    }

    #[test]
    fn objects_that_are_described_alike_are_tracked_apart() {
        let now = Instant::now();
        let mut expectations = Expectations::new();
        assert_eq!(
            [
                expectations.expect("Pod", 1, &(), now),
                expectations.expect("Pod", 1, &(), now)
            ],
            [0, 1]
        );
        expectations.observe(WatchEvent::Changed(pod("a", "True")), now);
        assert_eq!(expectations.tracker.latencies(Stage::Ready).count(), 1);
        assert_eq!(
            expectations
                .tracker
                .not_ready()
                .map(|(name, _)| name)
                .collect::<Vec<_>>(),
            ["Pod (object 1)"]
        );
    }
}
