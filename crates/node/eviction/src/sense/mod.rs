//! Reads the kernel: the node's figures in the background, and the pods' only when a decision needs
//! them.

mod churn;
mod footprint;
mod gauges;
mod notices;

pub use churn::Churn;
pub use footprint::footprint;
pub use gauges::{Gauges, held};
pub use notices::Notices;

/// Runs reads that may wait on a disk, or that grow with the number of pods, away from the agent's
/// one thread.
pub async fn blocking<T: Default + Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_default()
}
