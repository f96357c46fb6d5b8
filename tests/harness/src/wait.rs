//! Polls for what no watch reports, such as a file or a process.

use std::time::{Duration, Instant};

/// How long any one wait may take. It allows for a busy machine, and says nothing about speed.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Calls `check` until it returns a value, with growing pauses. `what` names the wait if it fails.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    eventually_within(DEADLINE, what, check)
}

/// As [`eventually`], for what takes longer than [`DEADLINE`] by design.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(50);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} for {what}");
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}
