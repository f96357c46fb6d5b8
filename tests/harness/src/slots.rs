//! Limits how many sandboxes, and how many tests in the shared one, run at once.
//!
//! All tests start together, each on a thread of its own (see `.cargo/config.toml`), and wait here
//! for a slot. With fewer threads, a test that waits would keep one that could work from starting.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex};
use std::thread;

/// One slot for each sandbox that a test or a group of scenarios starts for itself.
static SANDBOXES: Pool = Pool::new(3);
/// Slots for clusters with several control-plane nodes. Two cores carry two clusters with two such
/// nodes, or one with three.
static LARGE_CLUSTERS: Pool = Pool::new(2);
/// Emulated machines time out unless they get a core, so one runs at a time.
static GUESTS: Pool = Pool::new(1);
/// One slot for each test that runs in the shared sandbox.
static SHARED_TESTS: Pool = Pool::new(SHARED_TEST_SLOTS);
const SHARED_TEST_SLOTS: usize = 4;

/// Tests whose names start like this get their slots first, in this order. They are the longest, or
/// mostly wait, so if they came last the CPUs would be idle at the end of the run.
const GO_FIRST: [&str; 7] = [
    "clusters::ours::keys",
    "clusters::ours::a_full_etcd",
    "systemd::",
    "clusters::",
    "controllers::",
    "eviction::",
    "scheduler::ours::outlasts",
];

/// A semaphore that serves its waiters in the order of [`Waiter`].
struct Pool {
    state: Mutex<PoolState>,
    changed: Condvar,
}

struct PoolState {
    free: usize,
    waiters: BTreeSet<Waiter>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Waiter {
    /// The position in [`GO_FIRST`], or its length for any other test.
    rank: usize,
    /// The test's name, made unique by its thread's ID.
    name: String,
}

impl Waiter {
    /// The test runner names each thread after its test.
    fn this_thread() -> Self {
        let thread = thread::current();
        let name = format!("{} {:?}", thread.name().unwrap_or_default(), thread.id());
        let rank = GO_FIRST.iter().position(|start| name.starts_with(start));
        Self {
            rank: rank.unwrap_or(GO_FIRST.len()),
            name,
        }
    }
}

impl Pool {
    const fn new(free: usize) -> Self {
        let waiters = BTreeSet::new();
        Self {
            state: Mutex::new(PoolState { free, waiters }),
            changed: Condvar::new(),
        }
    }

    fn acquire(&'static self, count: usize) -> Slot {
        let waiter = Waiter::this_thread();
        let must_wait =
            |state: &mut PoolState| state.free < count || state.waiters.first() != Some(&waiter);
        let mut state = self.state.lock().unwrap();
        state.waiters.insert(waiter.clone());
        state = self.changed.wait_while(state, must_wait).unwrap();
        state.free -= count;
        state.waiters.remove(&waiter);
        self.changed.notify_all();
        Slot { pool: self, count }
    }

    fn release(&self, count: usize) {
        self.state.lock().unwrap().free += count;
        self.changed.notify_all();
    }
}

/// Permission to run, which goes back to its pool when it is dropped.
pub struct Slot {
    pool: &'static Pool,
    count: usize,
}

impl Slot {
    /// Waits for permission to run one more sandbox. A test that starts a sandbox by hand calls
    /// this first. If two tests each waited for a second slot, they could deadlock.
    pub fn take() -> Self {
        SANDBOXES.acquire(1)
    }

    /// Waits for the slots that a cluster needs on top of its sandbox's own. A cluster with three
    /// control-plane nodes counts as two sandboxes.
    pub fn take_for_control_planes(count: usize) -> Vec<Self> {
        match count {
            ..=1 => vec![],
            2 => vec![LARGE_CLUSTERS.acquire(1)],
            _ => vec![LARGE_CLUSTERS.acquire(2), Self::take()],
        }
    }

    /// Waits for the slots that an emulated machine needs on top of its sandbox's own.
    pub fn take_for_a_guest() -> [Self; 2] {
        [GUESTS.acquire(1), LARGE_CLUSTERS.acquire(1)]
    }

    pub(super) fn take_in_shared_sandbox() -> Self {
        SHARED_TESTS.acquire(1)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.release(self.count);
    }
}

/// Allows one more sandbox from now on. The shared and the exclusive sandbox run without a slot,
/// and each leaves its share of the CPUs to the others when it ends.
pub(super) fn add_sandbox_slot() {
    SANDBOXES.release(1);
}

/// Whether no test runs in the shared sandbox, and none waits to.
pub(super) fn shared_sandbox_is_unused() -> bool {
    let state = SHARED_TESTS.state.lock().unwrap();
    state.free == SHARED_TEST_SLOTS && state.waiters.is_empty()
}
