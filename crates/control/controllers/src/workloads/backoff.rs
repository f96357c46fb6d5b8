//! Delays the replacement of pods that keep failing.
//!
//! The delays are kept only in memory, so a new leader starts again from the shortest.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_model::Uid;
use tokio::time::Instant;

const DELAYS: Backoff = Backoff::without_jitter(Duration::from_secs(1), Duration::from_secs(300));
/// Failures are forgotten this long after their delay has ended.
const FORGET_AFTER: Duration = Duration::from_secs(900);
/// How often forgotten failures are dropped.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// The recent failures of one controller's pods.
///
/// They are counted for each owner and *slot*, which is what a pod and its replacements have in
/// common: a DaemonSet's node, or a StatefulSet's pod name.
#[derive(Default)]
pub struct FailedPodBackoff {
    failures: BTreeMap<(Uid, String), Failures>,
    swept_at: Option<Instant>,
}

struct Failures {
    count: u32,
    last: Uid,
    last_noticed_at: Instant,
}

impl Failures {
    fn delay(&self) -> Duration {
        DELAYS.after_failures(self.count)
    }

    fn are_recent(&self, now: Instant) -> bool {
        now.duration_since(self.last_noticed_at) < self.delay().saturating_add(FORGET_AFTER)
    }
}

impl FailedPodBackoff {
    /// Counts the failure of the pod `failed`, unless it is counted already, and returns how much
    /// longer its replacement must wait. The delay is 1 second for a slot's first failure, then 2,
    /// 4 and so on.
    pub fn remaining_delay(
        &mut self,
        owner: &Uid,
        slot: &str,
        failed: &Uid,
        now: Instant,
    ) -> Option<Duration> {
        self.sweep(now);
        let new_failure = |count| Failures {
            count,
            last: failed.clone(),
            last_noticed_at: now,
        };
        let entry = self.failures.entry((owner.clone(), slot.to_owned()));
        let failures = entry.or_insert_with(|| new_failure(1));
        if failures.last != *failed {
            let earlier = if failures.are_recent(now) {
                failures.count
            } else {
                0
            };
            *failures = new_failure(earlier.saturating_add(1));
        }
        let waited = now.duration_since(failures.last_noticed_at);
        let remaining = failures.delay().saturating_sub(waited);
        (!remaining.is_zero()).then_some(remaining)
    }

    /// Forgets a slot's failures.
    pub fn reset(&mut self, owner: &Uid, slot: &str) {
        self.failures.remove(&(owner.clone(), slot.to_owned()));
    }

    fn sweep(&mut self, now: Instant) {
        let is_due = |swept_at| now.duration_since(swept_at) >= SWEEP_PERIOD;
        if self.swept_at.is_none_or(is_due) {
            self.failures.retain(|_, failures| failures.are_recent(now));
            self.swept_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_further_failure_waits_twice_as_long() {
        let mut backoff = FailedPodBackoff::default();
        let owner = Uid::new("owner");
        let mut now = Instant::now();
        let mut delays = Vec::new();
        for pod in (0..11).map(|number| Uid::new(number.to_string())) {
            let delay = backoff.remaining_delay(&owner, "n1", &pod, now).unwrap();
            now += delay;
            assert_eq!(backoff.remaining_delay(&owner, "n1", &pod, now), None);
            delays.push(delay.as_secs());
        }
        assert_eq!(delays, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);

        let delay = backoff.remaining_delay(&owner, "n1", &Uid::new("late"), now + FORGET_AFTER);
        assert_eq!(delay, Some(Duration::from_secs(1)));
    }
}
