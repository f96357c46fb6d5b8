//! Pauses before replacing pods that keep failing. They are only in memory: a new leader starts
//! from the shortest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::Uid;
use tokio::time::Instant;

const LONGEST: Duration = Duration::from_secs(300);
/// A brake that wasn't used for this long starts over.
const MEMORY: Duration = Duration::from_secs(900);
/// How often the brakes that are no longer used are dropped.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

struct Brake {
    failed: Uid,
    failures: u32,
    since: Instant,
}

impl Brake {
    fn pause(&self) -> Duration {
        Duration::from_secs(2u64.saturating_pow(self.failures)).min(LONGEST)
    }

    fn is_recent(&self, now: Instant) -> bool {
        now.duration_since(self.since) < self.pause().saturating_add(MEMORY)
    }
}

/// By an owner, and a place among its pods such as a node or an ordinal.
#[derive(Default)]
pub struct Brakes {
    brakes: RefCell<BTreeMap<(Uid, String), Brake>>,
    swept: Cell<Option<Instant>>,
}

impl Brakes {
    /// How long to wait yet before replacing this pod. It is 1 second for the first in a place,
    /// then 2, 4 and so on.
    pub fn pause(&self, owner: &Uid, place: &str, failed: &Uid, now: Instant) -> Option<Duration> {
        self.sweep(now);
        let mut brakes = self.brakes.borrow_mut();
        let first = || Brake {
            failed: failed.clone(),
            failures: 0,
            since: now,
        };
        let brake = brakes
            .entry((owner.clone(), place.to_owned()))
            .or_insert_with(first);
        if brake.failed != *failed {
            let failures = if brake.is_recent(now) {
                brake.failures.saturating_add(1)
            } else {
                0
            };
            *brake = Brake {
                failures,
                ..first()
            };
        }
        Some(
            brake
                .pause()
                .saturating_sub(now.duration_since(brake.since)),
        )
        .filter(|left| !left.is_zero())
    }

    pub fn release(&self, owner: &Uid, place: &str) {
        self.brakes
            .borrow_mut()
            .remove(&(owner.clone(), place.to_owned()));
    }

    fn sweep(&self, now: Instant) {
        if self
            .swept
            .get()
            .is_none_or(|swept| now.duration_since(swept) >= SWEEP_PERIOD)
        {
            self.brakes
                .borrow_mut()
                .retain(|_, brake| brake.is_recent(now));
            self.swept.set(Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_further_failure_waits_twice_as_long() {
        let (brakes, owner, mut now) = (Brakes::default(), Uid::new("owner"), Instant::now());
        let mut pauses = Vec::new();
        for pod in (0..11).map(|number| Uid::new(number.to_string())) {
            let pause = brakes.pause(&owner, "n1", &pod, now).unwrap();
            now += pause;
            assert_eq!(brakes.pause(&owner, "n1", &pod, now), None);
            pauses.push(pause.as_secs());
        }
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    }
}
