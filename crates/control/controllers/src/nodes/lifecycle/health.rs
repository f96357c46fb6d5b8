//! What the controller knows of a node's health beyond the Node object.

use tokio::time::Instant;

use super::taints::is_evicting;
use crate::views::ConditionStatus;
use crate::views::node::Node;

/// `None` for a node that has never reported.
pub fn ready_status(node: &Node) -> Option<ConditionStatus> {
    node.ready_condition().map(|ready| ready.status)
}

/// Whether the node says that it isn't Ready, or has been marked as silent.
pub fn has_failed(node: &Node) -> bool {
    matches!(
        ready_status(node),
        Some(ConditionStatus::False | ConditionStatus::Unknown)
    )
}

/// All its times are by our own clock, since a node's may be wrong.
pub struct NodeHealth {
    /// When the node last renewed its Lease or its status.
    pub last_heartbeat: Instant,
    /// Since when it has been known not to be Ready.
    pub failed_since: Option<Instant>,
    /// It had the `NoExecute` taint before this process became the leader, and the rate limit has
    /// yet to agree to that.
    pub is_eviction_inherited: bool,
}

impl NodeHealth {
    pub fn new(is_evicting: bool, now: Instant) -> Self {
        Self {
            last_heartbeat: now,
            failed_since: None,
            is_eviction_inherited: is_evicting,
        }
    }

    /// Takes in a change to the Node.
    pub fn observe(&mut self, old: &Node, new: &Node, now: Instant) {
        self.failed_since = has_failed(new).then(|| self.failed_since.unwrap_or(now));
        self.is_eviction_inherited &= is_evicting(new);
        let heartbeat = |node: &Node| node.ready_condition()?.last_heartbeat_time;
        if heartbeat(old) != heartbeat(new) {
            self.last_heartbeat = now;
        }
    }
}
