//! The node agent under real faults.

pub mod baseline;
mod notes;
mod ours;
mod pods;
pub mod runtime;
pub mod slow_link;

use std::time::Duration;

/// A time limit for what we do within a second, and kubelet in a minute or never. It allows for a
/// busy machine.
const SOON: Duration = Duration::from_secs(15);

/// The size of a test's short form or of its long one.
fn sized<T>(short: T, long: T) -> T {
    if crate::harness::long() { long } else { short }
}
