//! Arithmetic on the durations in a pod's spec, which may be large enough to overflow a clock.

use std::time::Duration;

use tokio::time::Instant;

/// Converts a count of seconds from the API. A negative count becomes zero, and a huge one about
/// 136 years.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()) as u64)
}

/// Returns the time that is `wait` after `from`. The wait is capped as in [`seconds`].
pub fn after(from: Instant, wait: Duration) -> Instant {
    from.checked_add(wait.min(seconds(u32::MAX)))
        .unwrap_or(from)
}
