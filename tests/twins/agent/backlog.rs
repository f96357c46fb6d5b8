//! How far an agent is behind with its events.
//!
//! kubelet writes its events one at a time and in order. On a busy machine, a warning may therefore
//! come long after its cause.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_harness::{ObjectExt, Value};

/// An agent that has written no event for this long has none left to write.
const IDLE: Duration = Duration::from_secs(2);

/// When the last event came, and how old it was then.
#[derive(Default)]
pub struct Backlog(Mutex<Option<(Instant, Duration)>>);

impl Backlog {
    pub fn add(&self, event: &Value) {
        let Ok(time) = event["lastTimestamp"].text().parse() else {
            return;
        };
        let age = Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
        // An event's time is rounded down to a second.
        let age = age.saturating_sub(Duration::from_secs(1));
        *self.0.lock().unwrap() = Some((Instant::now(), age));
    }

    pub fn delay(&self) -> Duration {
        let last = self
            .0
            .lock()
            .unwrap()
            .filter(|(came, _)| came.elapsed() < IDLE);
        last.map(|(_, age)| age).unwrap_or_default()
    }
}
