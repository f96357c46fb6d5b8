//! Exponential back-off: delays that double between retries, up to a cap.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Delays that double from `first` to `cap`.
///
/// A retry loop keeps one and calls [`wait`](Self::wait) or [`step`](Self::step). Code that counts
/// failures itself, such as a pure `plan`, keeps a constant and calls
/// [`after_failures`](Self::after_failures).
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    next: Duration,
    jitter: bool,
}

impl Backoff {
    /// Each step is shortened at random by up to a fifth, so that clients don't all retry at once.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self {
            first,
            cap,
            next: first,
            jitter: true,
        }
    }

    /// For delays whose exact length users rely on, such as an image pull's.
    pub const fn without_jitter(first: Duration, cap: Duration) -> Self {
        Self {
            jitter: false,
            ..Self::new(first, cap)
        }
    }

    /// The delay after this many failures in a row: zero after none, `first` after one, and twice
    /// as long after each further one, up to `cap`. It has no jitter, and ignores earlier steps.
    pub fn after_failures(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        let factor = 2u128.saturating_pow(doublings);
        let nanos = self.first.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.cap.as_nanos()))
    }

    /// Returns the next delay, and doubles the one after it.
    pub fn step(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.cap);
        if !self.jitter {
            return delay;
        }
        let thousandths = (RandomState::new().hash_one(()) % 200) as u32;
        delay - delay / 1000 * thousandths
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.step()).await;
    }

    /// Starts again from the first delay. Call it after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

impl Default for Backoff {
    /// Suits calls to the API server: a brief failure costs little, and the end of an outage is
    /// noticed within two seconds.
    fn default() -> Self {
        Self::new(Duration::from_millis(20), Duration::from_secs(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        for longest in [1.0, 2.0, 4.0, 5.0, 5.0] {
            let delay = backoff.step().as_secs_f64();
            assert!(
                (longest * 0.8..=longest).contains(&delay),
                "{delay} is not near {longest}"
            );
        }
        backoff.reset();
        assert!(backoff.step() <= Duration::from_secs(1));
    }

    #[test]
    fn the_delay_follows_from_the_number_of_failures() {
        let backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));
        let delays = [0, 1, 2, 5, 6, 200, u32::MAX].map(|n| backoff.after_failures(n).as_secs());
        assert_eq!(delays, [0, 10, 20, 160, 300, 300, 300]);

        let low_cap = Backoff::new(Duration::from_secs(10), Duration::from_secs(3));
        assert_eq!(low_cap.after_failures(1), Duration::from_secs(3));
    }
}
