//! Keeps the order of admissions while the Node is being read again.
//!
//! A rejection is final, and the node's watch on its Node may lag the scheduler's. So before it
//! rejects a pod, the pod manager reads the Node straight from the API server. It doesn't wait for
//! that. The pod goes into this queue, and so does every later pod that would take room on the
//! node, since it could otherwise take the room that the first pod is due.

use std::collections::{HashSet, VecDeque};

use plimsoll_model::Uid;

#[derive(Clone, Copy, Default, PartialEq)]
enum NodeRead {
    #[default]
    Idle,
    Requested,
    InFlight,
}

/// The pods whose admission or resize is postponed, in the batches in which they came.
#[derive(Default)]
pub struct AdmissionQueue {
    batches: VecDeque<Vec<Uid>>,
    node_read: NodeRead,
}

impl AdmissionQueue {
    /// Whether admissions and resizes must wait for a read of the Node.
    pub fn is_blocked(&self) -> bool {
        self.node_read != NodeRead::Idle
    }

    /// Blocks the queue, and asks for the Node to be read.
    pub fn request_node_read(&mut self) {
        self.node_read = NodeRead::Requested;
    }

    /// Returns true once for each request. The caller must then read the Node.
    pub fn take_node_read_request(&mut self) -> bool {
        let is_requested = self.node_read == NodeRead::Requested;
        if is_requested {
            self.node_read = NodeRead::InFlight;
        }
        is_requested
    }

    /// Notes that the read has ended, in success or not.
    pub fn unblock(&mut self) {
        self.node_read = NodeRead::Idle;
    }

    /// Queues the rest of the batch that asked for the read. It comes before all that are queued.
    pub fn push_front(&mut self, batch: Vec<Uid>) {
        self.batches.push_front(batch);
    }

    /// Queues a batch that came while the queue was blocked. A pod that is queued keeps its place.
    pub fn push_back(&mut self, mut batch: Vec<Uid>) {
        let queued: HashSet<_> = self.batches.iter().flatten().collect();
        batch.retain(|uid| !queued.contains(uid));
        if !batch.is_empty() {
            self.batches.push_back(batch);
        }
    }

    /// The next batch, unless the queue is blocked.
    pub fn pop(&mut self) -> Option<Vec<Uid>> {
        if self.is_blocked() {
            return None;
        }
        self.batches.pop_front()
    }
}
