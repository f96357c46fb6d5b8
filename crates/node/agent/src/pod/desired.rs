//! What the pod manager wants of a pod's worker.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;

use super::api_status::{ApiStatus, reported_terminal_phase};
use crate::runtime::relist::Fingerprint;

/// The desired state of one pod. The pod manager writes it, and the pod's worker watches it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredPod {
    /// The pod without its status, and with the resources that the node has allocated to it.
    pub pod: Arc<Pod>,
    pub admitted: bool,
    /// Set while the pod isn't admitted for lack of exclusive CPUs, NUMA memory or devices.
    pub waiting_for_resources: Option<PendingReason>,
    /// The pod's status as the watch last showed it.
    pub api_status: Option<Arc<ApiStatus>>,
    /// Set when the node, rather than a user, ends the pod.
    pub kill: Option<KillRequest>,
    /// The pod is gone from its source, so everything of it is to be removed.
    pub removed: bool,
    /// Set while the node has no room for the size that the pod's spec asks for.
    pub resize_pending: Option<PendingReason>,
    /// What the last relist saw of the pod in the runtime.
    pub relisted: Fingerprint,
}

impl DesiredPod {
    /// Whether someone has ended the pod: a user, the node, or whoever gave it a terminal phase in
    /// `api_status`.
    pub fn is_termination_requested(&self, api_status: Option<&ApiStatus>) -> bool {
        self.removed
            || self.kill.is_some()
            || self.pod.metadata.deletion_timestamp.is_some()
            || reported_terminal_phase(&self.pod, api_status).is_some()
    }
}

/// Why a pod or its resize has to wait, as the pod's status shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingReason {
    pub reason: &'static str,
    pub message: String,
}

impl PendingReason {
    /// Whether it deserves an event. A change of the message alone doesn't.
    pub fn is_news_after(&self, previous: Option<&Self>) -> bool {
        previous.is_none_or(|previous| previous.reason != self.reason)
    }
}

/// The node's decision to fail a pod, as for an eviction or a refused admission.
#[derive(Clone, Debug, PartialEq)]
pub struct KillRequest {
    /// The pod's `status.reason`.
    pub reason: String,
    /// The pod's `status.message`.
    pub message: String,
    /// Replaces the pod's own grace period if it is shorter. Zero kills the pod at once.
    pub grace_period: Option<Duration>,
    /// Whether the pod gets the `DisruptionTarget` condition, which tells controllers that the
    /// failure is not the pod's own fault.
    pub is_disruption: bool,
}
