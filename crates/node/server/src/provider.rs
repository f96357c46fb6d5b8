//! The interface through which the servers see the agent's pods.

use plimsoll_node_stats::PodView;
use tokio::sync::watch;

/// What the servers need from the node agent.
pub trait PodProvider: Send + Sync + 'static {
    fn pods(&self) -> Vec<PodView>;

    /// Follows the pod with this name. The channel closes when the pod is gone.
    fn find(&self, namespace: &str, name: &str) -> Option<watch::Receiver<PodView>>;

    /// The `syncloop` check of `/healthz`.
    fn health(&self) -> Result<(), HealthError>;
}

/// Why the `syncloop` check of `/healthz` fails.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum HealthError {
    #[error("the first sync of the node's pods hasn't finished")]
    NotSynced,
}
