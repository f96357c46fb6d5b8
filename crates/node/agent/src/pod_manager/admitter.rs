//! Applies the rules of [`super::admission`] to the node as it is at the moment.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::PressureConditions;
use plimsoll_node_host::machine;
use plimsoll_node_pod::PodExt;
use tokio::sync::watch;

use super::{
    admission::{self, AdmissionDecision, Rejection},
    predicates::{KernelVersion, NodeTraits},
    preemption::OtherPod,
};
use crate::{
    node::{LocalNode, without_reservations},
    pod::PendingReason,
    runtime::RuntimeHealth,
};

pub struct Admitter {
    pub settings: Arc<NodeSettings>,
    pub node: watch::Receiver<LocalNode>,
    pub health: watch::Receiver<RuntimeHealth>,
    pub pressure: PressureConditions,
    /// Whether the node has no API server, and so no Node to read.
    pub is_standalone: bool,
    pub is_shutting_down: bool,
}

impl Admitter {
    /// Decides on a new pod. Returns `None` if the watched Node would reject it, and there is no
    /// `fresh` read of the Node to confirm that.
    pub(super) fn decide(
        &self,
        pod: &Pod,
        others: &[OtherPod],
        fresh: Option<&LocalNode>,
    ) -> Option<AdmissionDecision> {
        if self.is_shutting_down && pod.is_static() {
            // Nothing would bring a rejected static pod back if the shutdown is called off.
            return Some(AdmissionDecision::Wait);
        }
        if let Some(rejection) = self.check_node_conditions(pod) {
            return Some(AdmissionDecision::Reject(rejection));
        }
        let decision = self.decide_on(&self.node.borrow(), pod, others);
        if self.is_standalone || !matches!(decision, AdmissionDecision::Reject(_)) {
            return Some(decision);
        }
        let fresh = fresh?;
        // No pod is rejected before the Node has been seen, since its labels are unknown until
        // then.
        Some(match fresh.uid {
            Some(_) => self.decide_on(fresh, pod, others),
            None => AdmissionDecision::Wait,
        })
    }

    pub(super) fn check_resize(&self, pod: &Pod, others: &[OtherPod]) -> Result<(), PendingReason> {
        let node = self.node.borrow();
        let unreserved = without_reservations(&self.settings, &node.capacity);
        admission::check_resize(pod, &unreserved, &node.allocatable, others)
    }

    /// The node with what a direct read of its Node returned, or as it is if that failed.
    pub(super) fn node_updated_with(&self, read: Option<&Node>) -> LocalNode {
        let mut node = self.node.borrow().clone();
        if let Some(read) = read {
            node.update_from_api(read);
        }
        node
    }

    fn check_node_conditions(&self, pod: &Pod) -> Option<Rejection> {
        if self.is_shutting_down {
            return Some(Rejection::new("NodeShutdown", "the node is shutting down."));
        }
        let message = self.pressure.current().admission_failure(pod.spec())?;
        (!pod.is_critical()).then(|| Rejection::new(plimsoll_node_eviction::REASON, message))
    }

    fn decide_on(&self, node: &LocalNode, pod: &Pod, others: &[OtherPod]) -> AdmissionDecision {
        let traits = NodeTraits {
            name: &self.settings.node_name,
            node,
            allowed_unsafe_sysctls: &self.settings.allowed_unsafe_sysctls,
            kernel: KernelVersion::parse(&machine::kernel_version()),
            has_supplemental_groups_policy: self.health.borrow().supplemental_groups_policy
                == Some(true),
        };
        match traits.check(pod) {
            Ok(()) => admission::fit(pod, node, others),
            Err(rejection) => AdmissionDecision::Reject(rejection),
        }
    }
}
