//! A token bucket.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

/// Lets `burst` calls through at once, and then `per_second`.
pub struct Limiter {
    interval: Duration,
    window: Duration,
    /// When the bucket is full again.
    full_at: Mutex<Instant>,
}

impl Limiter {
    /// A rate of zero means no limit.
    pub fn new(per_second: f64, burst: u32) -> Self {
        let interval = Duration::try_from_secs_f64(1.0 / per_second).unwrap_or_default();
        Self { interval, window: interval * burst.max(1), full_at: Mutex::new(Instant::now()) }
    }

    pub async fn acquire(&self) {
        let now = Instant::now();
        let debt = {
            let mut full_at = crate::lock(&self.full_at);
            *full_at = (*full_at).max(now) + self.interval;
            *full_at - now
        };
        if debt > self.window {
            tokio::time::sleep(debt - self.window).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_is_paced() {
        let (limiter, start) = (Limiter::new(10.0, 5), Instant::now());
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
    async fn zero_means_no_limit() {
        let (limiter, start) = (Limiter::new(0.0, 0), Instant::now());
        for _ in 0..1000 {
            limiter.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}
