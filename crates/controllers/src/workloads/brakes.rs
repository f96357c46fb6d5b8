//! Pauses before replacing pods that keep failing. They are only in memory: a new leader starts from the shortest.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use plimsoll_model::Uid;
use tokio::time::Instant;

const LONGEST: Duration = Duration::from_secs(300);
/// A brake that wasn't used for this long starts over.
const MEMORY: Duration = Duration::from_secs(900);

struct Brake {
    failed: Uid,
    failures: u32,
    until: Instant,
}

/// By an owner, and a place among its pods such as a node or an ordinal.
#[derive(Default)]
pub struct Brakes(RefCell<HashMap<(Uid, String), Brake>>);

impl Brakes {
    /// How long to wait yet before replacing this pod. It is 1 second for the first in a place, then 2, 4 and so on.
    pub fn pause(&self, owner: &Uid, place: &str, failed: &Uid, now: Instant) -> Option<Duration> {
        let mut brakes = self.0.borrow_mut();
        let key = (owner.clone(), place.to_owned());
        if brakes.get(&key).is_none_or(|brake| brake.failed != *failed) {
            brakes.retain(|_, brake| now < brake.until + MEMORY);
            let failures = brakes.get(&key).map_or(0, |brake| brake.failures + 1);
            let until = now + Duration::from_secs(1 << failures.min(16)).min(LONGEST);
            brakes.insert(key.clone(), Brake { failed: failed.clone(), failures, until });
        }
        Some(brakes.get(&key)?.until - now).filter(|left| !left.is_zero())
    }

    pub fn release(&self, owner: &Uid, place: &str) {
        self.0.borrow_mut().remove(&(owner.clone(), place.to_owned()));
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
