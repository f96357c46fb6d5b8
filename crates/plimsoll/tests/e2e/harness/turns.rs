//! How many tests work at once. All start together and wait here, so that none that waits keeps another from working.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex};
use std::thread;

/// Sandboxes of a test's own. A start costs about six seconds of CPU.
static OWN: Lane = Lane::new(3);
/// Tests in the shared sandbox.
static SHARED: Lane = Lane::new(SHARED_PLACES);
const SHARED_PLACES: usize = 4;
/// These have the longest tests, or those that mostly wait. Last in line, they would leave the CPUs idle at the end.
/// They go in this order.
const FIRST: [&str; 5] =
    ["clusters::ours::keys", "clusters::", "controllers::", "eviction::", "scheduler::ours::outlasts"];

struct Lane {
    /// The free places, and the tests that wait for one. The first in order gets it.
    state: Mutex<(usize, BTreeSet<(usize, String)>)>,
    changed: Condvar,
}

impl Lane {
    const fn new(places: usize) -> Self {
        Self { state: Mutex::new((places, BTreeSet::new())), changed: Condvar::new() }
    }

    fn enter(&'static self) -> Slot {
        let name = format!("{} {:?}", thread::current().name().unwrap_or_default(), thread::current().id());
        let name = (FIRST.iter().position(|start| name.starts_with(start)).unwrap_or(FIRST.len()), name);
        let mut state = self.state.lock().unwrap();
        state.1.insert(name.clone());
        state = self.changed.wait_while(state, |(free, queue)| *free == 0 || queue.first() != Some(&name)).unwrap();
        state.0 -= 1;
        state.1.remove(&name);
        self.changed.notify_all();
        Slot(self)
    }
}

/// The right to run one more sandbox. A test that starts one by hand takes this first. Only one test at a time may hold two.
pub struct Slot(&'static Lane);

impl Slot {
    pub fn take() -> Self {
        OWN.enter()
    }

    /// A sandbox that had no slot has ended for good, which leaves room for one more of the others.
    pub fn add() {
        drop(Self(&OWN));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().0 += 1;
        self.0.changed.notify_all();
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

/// Waits for a place in the shared sandbox, which the test keeps to its end. Threads that it spawns have no name, and
/// need none.
pub(super) fn share() {
    thread_local!(static PLACE: Place = Place(thread::current().name().map(|_| SHARED.enter())));
    PLACE.with(|_| ());
}
