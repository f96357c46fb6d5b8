//! How many tests work at once. All start together and wait here, so that none that waits keeps
//! another from working.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex};
use std::thread;

/// Sandboxes of a test's own. A start costs about six seconds of CPU.
static OWN: Lane = Lane::new(3);
/// Clusters with several control-plane nodes. Two cores carry two clusters of two, or one of three.
static LARGE: Lane = Lane::new(2);
/// Tests in the shared sandbox.
static SHARED: Lane = Lane::new(SHARED_PLACES);
const SHARED_PLACES: usize = 4;
/// These have the longest tests, or those that mostly wait. Last in line, they would leave the CPUs
/// idle at the end. They go in this order.
const FIRST: [&str; 5] = [
    "clusters::ours::keys",
    "clusters::",
    "controllers::",
    "eviction::",
    "scheduler::ours::outlasts",
];

struct Lane {
    /// The free places, and the tests that wait for one. The first in order gets it.
    state: Mutex<(usize, BTreeSet<(usize, String)>)>,
    changed: Condvar,
}

impl Lane {
    const fn new(places: usize) -> Self {
        Self {
            state: Mutex::new((places, BTreeSet::new())),
            changed: Condvar::new(),
        }
    }

    fn enter(&'static self, places: usize) -> Slot {
        let name = format!(
            "{} {:?}",
            thread::current().name().unwrap_or_default(),
            thread::current().id()
        );
        let name = (
            FIRST
                .iter()
                .position(|start| name.starts_with(start))
                .unwrap_or(FIRST.len()),
            name,
        );
        let mut state = self.state.lock().unwrap();
        state.1.insert(name.clone());
        state = self
            .changed
            .wait_while(state, |(free, queue)| {
                *free < places || queue.first() != Some(&name)
            })
            .unwrap();
        state.0 -= places;
        state.1.remove(&name);
        self.changed.notify_all();
        Slot { lane: self, places }
    }
}

/// The right to run one more sandbox. A test that starts one by hand takes this first. Only one
/// test at a time may hold two.
pub struct Slot {
    lane: &'static Lane,
    places: usize,
}

impl Slot {
    pub fn take() -> Self {
        OWN.enter(1)
    }

    /// What a cluster holds beside its sandbox's own slot. One with three control-plane nodes
    /// counts as two sandboxes.
    pub fn take_for_control_planes(count: usize) -> Vec<Self> {
        match count {
            ..=1 => vec![],
            2 => vec![LARGE.enter(1)],
            _ => vec![LARGE.enter(2), Self::take()],
        }
    }

    /// A sandbox that had no slot has ended for good, which leaves room for one more of the others.
    pub fn add() {
        drop(Self {
            lane: &OWN,
            places: 1,
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.lane.state.lock().unwrap().0 += self.places;
        self.lane.changed.notify_all();
    }
}

struct Place(Option<Slot>);

impl Drop for Place {
    fn drop(&mut self) {
        if self.0.take().is_some() {
            super::start::end_shared_if(
                || matches!(&*SHARED.state.lock().unwrap(), (SHARED_PLACES, queue) if queue.is_empty()),
            );
        }
    }
}

/// Waits for a place in the shared sandbox, which the test keeps to its end. Threads that it spawns
/// have no name, and need none.
pub(super) fn share() {
    thread_local!(static PLACE: Place = Place(thread::current().name().map(|_| SHARED.enter(1))));
    PLACE.with(|_| ());
}
