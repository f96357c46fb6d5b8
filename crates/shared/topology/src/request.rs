//! What a pod's containers ask to have for themselves alone.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use plimsoll_model::{Qos, Resources, items, requests::is_sidecar};

use crate::{ResourceAmounts, is_memory};

/// The CPUs, memory and devices that one container qualifies to have exclusively. Which of them it
/// gets depends on the node: see [`crate::NodeAllocations::managed_amounts`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExclusiveRequest {
    pub container: String,
    /// Whether it is an init container other than a sidecar. Such a container ends before the next
    /// one starts, so later containers can reuse what it had.
    pub is_init: bool,
    pub amounts: ResourceAmounts,
}

impl ExclusiveRequest {
    /// A pod's requests in the order in which its containers start. Containers that qualify for
    /// nothing are left out.
    pub fn for_pod(spec: &PodSpec) -> Vec<Self> {
        // As in kubelet, a pod with pod-level resources gets no exclusive CPUs or memory.
        let pod_limits = Resources::limits(&spec.resources);
        let is_guaranteed =
            Qos::of(spec) == Qos::Guaranteed && pod_limits.cpu == 0 && pod_limits.memory == 0;
        let request = |container: &Container, is_init| Self {
            container: container.name.clone(),
            is_init,
            amounts: exclusive_amounts(container, is_guaranteed),
        };
        let init_containers = items(&spec.init_containers)
            .iter()
            .map(|container| request(container, !is_sidecar(container)));
        let containers = spec.containers.iter().map(|it| request(it, false));
        init_containers
            .chain(containers)
            .filter(|request| !request.amounts.is_empty())
            .collect()
    }

    pub fn amount(&self, resource: &str) -> i64 {
        self.amounts.get(resource).copied().unwrap_or_default()
    }
}

/// Any container can have devices. Whole CPUs and memory are only for Guaranteed pods.
fn exclusive_amounts(container: &Container, is_guaranteed: bool) -> ResourceAmounts {
    let mut amounts = ResourceAmounts::new();
    for (resource, limit) in Resources::limits(&container.resources).iter() {
        let amount = match resource {
            "cpu" if is_guaranteed && limit % 1000 == 0 => limit / 1000,
            _ if is_guaranteed && is_memory(resource) => limit,
            _ if resource.contains('/') && !is_memory(resource) => limit,
            _ => 0,
        };
        if amount > 0 {
            amounts.insert(resource.into(), amount);
        }
    }
    amounts
}

/// The most that a pod holds at one time. `containers` gives each container's `is_init` and amount,
/// in the order in which they start.
pub(crate) fn peak_amount(containers: impl Iterator<Item = (bool, i64)>) -> i64 {
    let mut long_running = 0_i64;
    let mut peak = 0;
    for (is_init, amount) in containers {
        let total = long_running.saturating_add(amount);
        peak = peak.max(total);
        if !is_init {
            long_running = total;
        }
    }
    peak
}
