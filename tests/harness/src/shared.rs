//! The one sandbox that most tests use at the same time, each in its own namespace. The first test
//! starts it, and the last one ends it.

use std::sync::{Mutex, Once, PoisonError};

use serde_json::json;

use super::start::StartError;
use super::{Agent, Sandbox, Slot, slots};

/// It is leaked, so that tests can borrow it for as long as they like.
static SHARED: Mutex<Option<&Result<Sandbox, StartError>>> = Mutex::new(None);

impl Sandbox {
    /// The sandbox for tests that keep to their namespace. Their pods must fit two CPUs together,
    /// so they should request little.
    #[track_caller]
    pub fn shared() -> &'static Self {
        thread_local!(static USER: User = User::wait_for_slot());
        USER.with(|_| ());

        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function that lives as long as the process.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(end_at_exit) });

        let started = *SHARED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(|| Box::leak(Box::new(start())));
        started.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }
}

fn start() -> Result<Sandbox, StartError> {
    let mut builder = Sandbox::builder();
    if Agent::under_test() == Agent::Kubelet {
        // One test's stalled pull must not hold up another's.
        builder = builder.node_config(json!({"serializeImagePulls": false}));
    }
    builder.try_start(None)
}

/// A thread that uses the shared sandbox. A test's thread holds a slot until the test ends.
struct User(Option<Slot>);

impl User {
    /// A thread that a test has spawned has no name, and works under its test's slot.
    fn wait_for_slot() -> Self {
        let is_test = std::thread::current().name().is_some();
        Self(is_test.then(Slot::take_in_shared_sandbox))
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            drop(slot);
            end_if(slots::shared_sandbox_is_unused);
        }
    }
}

/// An idle sandbox takes CPU from the tests that are left, so it ends as soon as it is unused. A
/// test that comes later starts another.
fn end_if(is_unused: impl Fn() -> bool) {
    static SLOT_ADDED: Once = Once::new();
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(Ok(sandbox)) = shared.take_if(|_| is_unused()) {
        sandbox.process.end();
        SLOT_ADDED.call_once(slots::add_sandbox_slot);
    }
}

/// The sandbox would end by itself, but only after `cargo test` had returned.
extern "C" fn end_at_exit() {
    end_if(|| true);
}
