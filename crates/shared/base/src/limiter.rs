//! A rate limit: a token bucket, like client-go's for `qps` and `burst`.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

/// Slower rates are treated as one call a year, so that the arithmetic can't overflow.
const LONGEST_INTERVAL: Duration = Duration::from_secs(365 * 24 * 3600);

/// Lets `burst` calls through at once, and then `per_second`.
pub struct Limiter {
    /// The time in which the bucket gains one token.
    interval: Duration,
    /// The time in which an empty bucket fills.
    window: Duration,
    start: Instant,
    /// How long after the start the bucket is full again.
    full_after: Mutex<Duration>,
}

impl Limiter {
    /// A rate of zero or less means no limit.
    pub fn new(per_second: f64, burst: u32) -> Self {
        let seconds = if per_second > 0.0 {
            (1.0 / per_second).min(LONGEST_INTERVAL.as_secs_f64())
        } else {
            0.0
        };
        let interval = Duration::from_secs_f64(seconds);
        let window = interval.saturating_mul(burst.max(1));
        Self {
            interval,
            window,
            start: Instant::now(),
            full_after: Mutex::default(),
        }
    }

    /// Takes a token, and waits for it if the bucket is empty.
    pub async fn acquire(&self) {
        let now = self.start.elapsed();
        let debt = {
            let mut full_after = crate::lock(&self.full_after);
            *full_after = (*full_after).max(now).saturating_add(self.interval);
            full_after.saturating_sub(now)
        };
        if debt > self.window {
            tokio::time::sleep(debt.saturating_sub(self.window)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_is_paced() {
        let limiter = Limiter::new(10.0, 5);
        let start = Instant::now();
        for _ in 0..5 {
            limiter.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..10 {
            limiter.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(1));
    }

    #[tokio::test(start_paused = true)]
    async fn the_slowest_rates_allow_the_burst_and_no_more() {
        for rate in [1e-19, 1e-30, f64::MIN_POSITIVE] {
            Limiter::new(rate, u32::MAX).acquire().await;
            let limiter = Limiter::new(rate, 2);
            let passes = async || {
                tokio::time::timeout(Duration::from_secs(3600), limiter.acquire())
                    .await
                    .is_ok()
            };
            assert_eq!(
                [passes().await, passes().await, passes().await],
                [true, true, false],
                "{rate}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn zero_means_no_limit() {
        let limiter = Limiter::new(0.0, 0);
        let start = Instant::now();
        for _ in 0..1000 {
            limiter.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}
