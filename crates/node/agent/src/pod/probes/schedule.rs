//! Decides when a probe is tried, and when its results have reached a threshold. It does no I/O.

use std::time::Duration;

use k8s_openapi::api::core::v1::Probe;
use plimsoll_node_pod::{after, seconds};
use tokio::time::Instant;

/// Until a new container is first ready, its readiness probe is tried this soon again, and then
/// twice as late each time until that reaches its period.
const FIRST_EARLY_RETRY: Duration = Duration::from_millis(25);

pub fn timeout(probe: &Probe) -> Duration {
    seconds(positive_or(probe.timeout_seconds, 1))
}

fn success_threshold(probe: &Probe) -> i32 {
    positive_or(probe.success_threshold, 1)
}

/// A static pod's probe has no defaults filled in.
fn positive_or(value: Option<i32>, default: i32) -> i32 {
    value.filter(|value| *value > 0).unwrap_or(default)
}

/// The times of one probe's attempts. Regular attempts come every `periodSeconds`. Early retries
/// come between them, and only their successes count.
pub struct ProbeSchedule {
    period: Duration,
    next_regular: Instant,
    next: Instant,
    /// The delay of the next early retry, for as long as there are any.
    early_retry: Option<Duration>,
    /// Whether the next attempt is the first, and comes the moment that the container has started.
    /// No program listens that soon, so its failure doesn't count.
    is_too_soon: bool,
}

impl ProbeSchedule {
    /// `age` is how long the container has run. With `was_ready`, an earlier agent found it ready,
    /// and that agent's schedule simply goes on.
    pub fn new(
        probe: &Probe,
        is_readiness: bool,
        age: Duration,
        was_ready: bool,
        now: Instant,
    ) -> Self {
        let period = seconds(positive_or(probe.period_seconds, 10));
        let initial_delay = seconds(probe.initial_delay_seconds.unwrap_or(0));
        let wait = match age.checked_sub(initial_delay) {
            None => initial_delay.saturating_sub(age),
            Some(probed_for) if was_ready => {
                let into_period = probed_for
                    .as_nanos()
                    .checked_rem(period.as_nanos())
                    .unwrap_or(0);
                period.saturating_sub(Duration::from_nanos(into_period as u64))
            }
            Some(_) => Duration::ZERO,
        };
        let retries_early = is_readiness && !was_ready && success_threshold(probe) == 1;
        Self {
            period,
            next_regular: after(now, wait),
            next: after(now, wait),
            early_retry: retries_early.then_some(FIRST_EARLY_RETRY),
            is_too_soon: initial_delay.is_zero() && age < period && !was_ready,
        }
    }

    pub fn next_attempt(&self) -> Instant {
        self.next
    }

    /// Whether a failure of the attempt that is due is ignored.
    pub fn excuses_failure(&self) -> bool {
        self.is_too_soon || self.is_early_retry()
    }

    fn is_early_retry(&self) -> bool {
        self.next < self.next_regular
    }

    /// Moves on to the next attempt, after one that ended at `now`.
    pub fn advance(&mut self, has_passed: bool, now: Instant) {
        if !self.is_early_retry() {
            self.next_regular = after(self.next_regular, self.period).max(now);
        }
        let early_retry = self.early_retry.filter(|_| !has_passed);
        self.next = early_retry.map_or(self.next_regular, |delay| {
            after(now, delay).min(self.next_regular)
        });
        self.early_retry = early_retry
            .map(|delay| delay.saturating_mul(2))
            .filter(|delay| *delay < self.period);
        self.is_too_soon = false;
    }
}

/// Counts equal results in a row.
#[derive(Default)]
pub struct ResultRun {
    passed: bool,
    length: i32,
}

impl ResultRun {
    /// Returns `passed` once the run has reached the probe's success or failure threshold.
    pub fn add(&mut self, passed: bool, probe: &Probe) -> Option<bool> {
        self.length = if passed == self.passed {
            self.length.saturating_add(1)
        } else {
            1
        };
        self.passed = passed;
        let threshold = if passed {
            success_threshold(probe)
        } else {
            positive_or(probe.failure_threshold, 3)
        };
        (self.length >= threshold).then_some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_takes_an_unbroken_run_of_results() {
        let probe = Probe {
            success_threshold: Some(2),
            ..Probe::default()
        };
        let mut run = ResultRun::default();
        let results = [true, true, false, false, true, false, false, false]
            .map(|passed| run.add(passed, &probe));
        assert_eq!(
            results,
            [None, Some(true), None, None, None, None, None, Some(false)]
        );
    }

    #[test]
    fn a_new_container_is_probed_early_until_it_is_ready_and_only_regular_failures_count() {
        let probe = Probe {
            period_seconds: Some(1),
            ..Probe::default()
        };
        let start = Instant::now();
        let mut schedule = ProbeSchedule::new(&probe, true, Duration::ZERO, false, start);
        let attempts = [false, false, true, false, false].map(|passes| {
            let now = schedule.next_attempt();
            let is_excused = schedule.excuses_failure();
            schedule.advance(passes, now);
            ((now - start).as_millis(), is_excused)
        });
        assert_eq!(
            attempts,
            [
                (0, true),
                (25, true),
                (75, true),
                (1000, false),
                (2000, false)
            ]
        );
    }
}
