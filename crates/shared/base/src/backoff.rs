//! Growing pauses between tries.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

/// Pauses that double from `first` to `cap`.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    next: Duration,
    jitter: bool,
}

impl Backoff {
    /// Each pause is up to a fifth shorter, so that many clients don't retry in step.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self {
            first,
            cap,
            next: first,
            jitter: true,
        }
    }

    /// For pauses whose length users rely on.
    pub const fn without_jitter(first: Duration, cap: Duration) -> Self {
        Self {
            first,
            cap,
            next: first,
            jitter: false,
        }
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    /// The next pause.
    pub fn step(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.cap);
        if !self.jitter {
            return pause;
        }
        pause - pause / 1000 * (RandomState::new().hash_one(()) % 200) as u32
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.step()).await;
    }
}

impl Default for Backoff {
    /// Suits calls to the API server: a blip costs little, and the end of an outage is noticed
    /// within two seconds.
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
            let pause = backoff.step().as_secs_f64();
            assert!(
                (longest * 0.8..=longest).contains(&pause),
                "{pause} is not near {longest}"
            );
        }
        backoff.reset();
        assert!(backoff.step() <= Duration::from_secs(1));
    }
}
