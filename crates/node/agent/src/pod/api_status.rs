//! The API server's copy of a pod's status.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use plimsoll_model::{PodPhase, Uid, items};
use plimsoll_node_pod::PodExt;

/// The status of the API object that a worker reports to: the pod itself, or the mirror of a static
/// pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiStatus {
    pub uid: Uid,
    /// Empty for a pod that comes from the offline cache.
    pub resource_version: String,
    pub status: PodStatus,
}

impl ApiStatus {
    /// Moves the status out of `pod`, and drops the metadata that changes with every write.
    pub fn take_from(pod: &mut Pod) -> Arc<Self> {
        pod.metadata.managed_fields = None;
        let resource_version = pod.metadata.resource_version.take().unwrap_or_default();
        // Lists fresh from the decoder have spare capacity, which a clone doesn't keep.
        let status = pod.status.take().as_ref().cloned().unwrap_or_default();
        Arc::new(Self {
            uid: Uid::of(&pod.metadata),
            resource_version,
            status,
        })
    }
}

/// The terminal phase that the API shows for `pod`, if it shows one. The mirror of a static pod
/// doesn't count, since it may tell of an earlier life of the pod.
pub fn reported_terminal_phase(pod: &Pod, api_status: Option<&ApiStatus>) -> Option<PodPhase> {
    let phase = PodPhase::of(&api_status?.status);
    (phase.is_terminal() && !pod.is_static()).then_some(phase)
}

/// The statuses of a pod's init, regular and ephemeral containers.
pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ]
    .into_iter()
    .flat_map(items)
}
