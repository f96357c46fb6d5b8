//! Polling for a condition, and retrying what fails.

use std::time::Duration;

use anyhow::Result;
use plimsoll_base::Backoff;
use tokio::time::{Instant, sleep};

/// Failures that end sooner than this are normal while parts start, and aren't logged.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Polls until `check` holds. Upstream's programs send no signal when they are ready.
pub async fn wait_until<F: Future<Output = bool>>(check: impl Fn() -> F) {
    let began = Instant::now();
    while !check().await {
        poll_delay(began).await;
    }
}

/// Sleeps between two polls of a wait that `began` then.
///
/// The delay is short at first, so that no time is lost. It then grows, because a long wait means a
/// busy machine, where polling takes the CPU from the program that we wait for.
pub async fn poll_delay(began: Instant) {
    let overdue = began.elapsed().saturating_sub(Duration::from_secs(4));
    sleep((overdue / 25).clamp(Duration::from_millis(25), Duration::from_secs(1))).await;
}

/// Retries until `attempt` succeeds. A failure that lasts is logged as "cannot `what`".
pub async fn retry_forever<T, F: Future<Output = Result<T>>>(
    what: &str,
    attempt: impl Fn() -> F,
) -> T {
    let began = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if began.elapsed() > QUIET_PERIOD => {
                tracing::warn!("cannot {what}: {error:#}")
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
}

/// Retries until `attempt` succeeds, or returns its last error once `limit` has passed.
pub async fn retry_for<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let began = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < limit => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
