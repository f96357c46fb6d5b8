//! Matches the pods that controllers make to the objects that we made. No I/O and no clock.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use plimsoll_api::WatchEvent;

use crate::load::tracker::{Pod, Tracker};

/// Room for one pod that is to come. `T` is let go when that pod is Ready or never will be.
struct Slot<T> {
    name: String,
    _held: T,
}

pub struct Slots<T> {
    pub tracker: Tracker,
    /// By object.
    objects: Vec<Expected<T>>,
    /// Those of the objects that have pods.
    names: HashSet<String>,
    /// The pods that exist, by UID: each one's object, and its slot until it settles.
    pods: HashMap<String, (usize, Option<Slot<T>>)>,
}

struct Expected<T> {
    free: Vec<Slot<T>>,
    living: usize,
}

impl<T: Clone> Slots<T> {
    pub fn new() -> Self {
        Self {
            tracker: Tracker::default(),
            objects: Vec::new(),
            names: HashSet::new(),
            pods: HashMap::new(),
        }
    }

    /// Call it just before creating the object. Returns the number that its pods must carry.
    pub fn expect(&mut self, name: &str, pods: usize, held: &T, now: Instant) -> usize {
        // The tracker knows pods by name, and two objects may be described alike, as when the
        // server names them.
        let is_taken = pods > 0 && !self.names.insert(name.into());
        let name = &if is_taken {
            format!("{name} (object {})", self.objects.len())
        } else {
            name.into()
        };
        let slot = |pod| {
            let name = if pods == 1 {
                name.to_owned()
            } else {
                format!("{name}, pod {pod}")
            };
            self.tracker.creating(name.clone(), now);
            Slot {
                name,
                _held: held.clone(),
            }
        };
        let free = (1..=pods).rev().map(slot).collect();
        self.objects.push(Expected { free, living: 0 });
        self.objects.len() - 1
    }

    pub fn has_pods(&self, object: usize) -> bool {
        self.objects[object].living > 0
    }

    pub fn observe(&mut self, event: WatchEvent<Pod>, now: Instant) {
        match event {
            WatchEvent::Changed(pod) => self.changed(&pod, now),
            WatchEvent::Deleted(pod) => self.deleted(&pod.metadata.uid),
            WatchEvent::Listed(pods) => {
                let listed: HashSet<_> = pods.iter().map(|pod| &pod.metadata.uid).collect();
                let gone: Vec<_> = self
                    .pods
                    .keys()
                    .filter(|uid| !listed.contains(uid))
                    .cloned()
                    .collect();
                gone.iter().for_each(|uid| self.deleted(uid));
                pods.iter().for_each(|pod| self.changed(pod, now));
            }
        }
    }

    /// A pod beyond those expected, such as one in the place of a failed one, gets no slot.
    fn changed(&mut self, pod: &Pod, now: Instant) {
        let Some(object) = pod
            .metadata
            .object()
            .filter(|object| *object < self.objects.len())
        else {
            return;
        };
        let (_, slot) = self
            .pods
            .entry(pod.metadata.uid.clone())
            .or_insert_with(|| {
                self.objects[object].living += 1;
                (object, self.objects[object].free.pop())
            });
        slot.take_if(|slot| self.tracker.changed_as(&slot.name, pod, now));
    }

    fn deleted(&mut self, uid: &str) {
        if let Some((object, slot)) = self.pods.remove(uid) {
            self.objects[object].living -= 1;
            slot.iter()
                .for_each(|slot| self.tracker.deleted(&slot.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{rc::Rc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::load::tracker::{OBJECT_LABEL, Stage};

    fn pod(uid: &str, ready: &str) -> Pod {
        let metadata = json!({"name": uid, "uid": uid, "labels": {OBJECT_LABEL: "0"}});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
    }

    #[test]
    fn pods_are_timed_from_their_object_and_one_that_was_lost_is_not_made_good() {
        let (start, held, mut slots) = (Instant::now(), Rc::new(()), Slots::new());
        let later = start + Duration::from_millis(40);
        assert_eq!(slots.expect("web", 2, &held, start), 0);
        slots.observe(WatchEvent::Changed(pod("a", "False")), start);
        slots.observe(WatchEvent::Changed(pod("b", "False")), start);
        assert_eq!(Rc::strong_count(&held), 3);
        slots.observe(
            WatchEvent::Listed(vec![pod("a", "True"), pod("c", "True")]),
            later,
        );
        assert_eq!(
            slots.tracker.latencies(Stage::Ready).collect::<Vec<_>>(),
            [later - start]
        );
        assert_eq!(
            slots.tracker.not_ready().collect::<Vec<_>>(),
            [("web, pod 2", "deleted by someone else")]
        );
        assert_eq!((Rc::strong_count(&held), slots.has_pods(0)), (1, true));
        slots.observe(WatchEvent::Listed(Vec::new()), later);
        assert!(!slots.has_pods(0));
    }

    #[test]
    fn objects_that_are_described_alike_are_tracked_apart() {
        let (now, mut slots) = (Instant::now(), Slots::new());
        assert_eq!(
            [
                slots.expect("Pod", 1, &(), now),
                slots.expect("Pod", 1, &(), now)
            ],
            [0, 1]
        );
        slots.observe(WatchEvent::Changed(pod("a", "True")), now);
        assert_eq!(slots.tracker.latencies(Stage::Ready).count(), 1);
        assert_eq!(
            slots
                .tracker
                .not_ready()
                .map(|(name, _)| name)
                .collect::<Vec<_>>(),
            ["Pod (object 1)"]
        );
    }
}
