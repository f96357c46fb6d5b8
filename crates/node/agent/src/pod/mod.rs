//! One pod's life. Its worker observes the runtime, asks [`plan`] what to do, does that, and
//! reports the status.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod act;
mod adopt;
#[cfg(test)]
pub mod extremes;
mod kills;
mod lifecycle;
mod observe;
mod observed;
mod patch;
mod plan;
mod probes;
mod recheck;
mod report;
mod slots;
mod status;
#[cfg(test)]
mod tests;
mod watchers;
mod worker;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_model::Uid;
pub use worker::{Milestone, Worker};

use crate::runtime::survey::Fingerprint;

const LONGEST_MESSAGE: usize = 4096;

/// What the roster wants of a worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    /// Without its status, and with the resources that it was admitted with.
    pub pod: Arc<Pod>,
    pub admitted: bool,
    /// The reason and message of a pod that waits for CPUs, memory or devices of its own.
    pub held: Option<(&'static str, String)>,
    pub remote: Option<Arc<Remote>>,
    /// Set when the node, not the user, ends the pod.
    pub verdict: Option<Verdict>,
    /// The pod is gone from its source, so all of it is to go.
    pub removed: bool,
    /// The reason and message of a resize that has no room.
    pub resize_pending: Option<(&'static str, String)>,
    /// What the last resync saw of the pod in the runtime.
    pub surveyed: Fingerprint,
}

/// The API's object that takes a pod's status: the pod itself, or a static pod's mirror.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub uid: Uid,
    pub version: String,
    pub status: PodStatus,
}

impl Remote {
    /// Moves the status out of `pod`, and drops what changes with every write.
    pub fn take(pod: &mut Pod) -> Arc<Self> {
        pod.metadata.managed_fields = None;
        let version = pod.metadata.resource_version.take().unwrap_or_default();
        // A clone holds no spare capacity, which lists fresh from the decoder do.
        let status = pod.status.take().as_ref().cloned().unwrap_or_default();
        Arc::new(Self {
            uid: Uid::of(&pod.metadata),
            version,
            status,
        })
    }

    pub fn is_final(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }
}

/// Why the node fails a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub reason: String,
    pub message: String,
    /// In place of the pod's own grace period, if shorter. Zero kills it at once.
    pub grace: Option<Duration>,
    /// Whether controllers should see this as a disruption rather than the pod's own fault.
    pub disruption: bool,
}

/// Why an action failed, in the words of a container's waiting state.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self {
            reason,
            message: abridged(&message.to_string()).into(),
        }
    }
}

/// The start of an error's text. It may quote a field of any length, and the pod must still fit in
/// etcd with it.
fn abridged(message: &str) -> &str {
    message
        .split_at(message.floor_char_boundary(LONGEST_MESSAGE))
        .0
}
