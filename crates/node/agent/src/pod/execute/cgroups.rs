//! The cgroup that holds all of one pod's containers.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_cri::v1::LinuxContainerResources;
use plimsoll_model::{Qos, requests::pod_requests};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_pod::PodExt;
use plimsoll_node_stats::StatsReader;
use tokio::sync::watch;

use super::task::{ActionTask, FAILED_CLEAN_UP};
use crate::{
    node::LocalNode,
    pinning::ResourceManager,
    pod::action::ActionError,
    spec::resources::{self, ResourceAllocation},
};

/// Sizes, reads and removes pods' cgroups, like kubelet's `PodContainerManager`.
pub struct PodCgroups {
    /// `None` where `cgroupsPerQOS` is off, and pods have no cgroups of their own.
    pub manager: Option<CgroupManager>,
    pub stats: StatsReader,
    pub resources: Arc<ResourceManager>,
    pub node: watch::Receiver<LocalNode>,
    pub settings: Arc<NodeSettings>,
}

impl PodCgroups {
    /// Creates the pod's cgroup if need be, and gives it its limits.
    pub(super) async fn set_size(
        &self,
        task: &ActionTask,
        mut size: ResourceAllocation,
    ) -> Result<(), ActionError> {
        let Some(manager) = &self.manager else {
            return Ok(());
        };
        let pod = task.pod();
        let qos = Qos::of(pod.spec());
        let uid = pod.uid();
        if self.resources.has_exclusive_cpus(&uid) {
            // Those of its containers that share CPUs have quotas of their own.
            size.cpu_limit = 0;
        }
        // By default containerd drops the containers' own limits on huge pages.
        let host = self.node.borrow().resource_host(&self.settings);
        let huge_pages = host.page_limits(&pod_requests(pod.spec())).collect();
        let failed = |error| {
            task.fail(
                "FailedCreatePodContainer",
                "unable to set up the pod's cgroup",
                error,
            )
        };
        manager
            .set_pod(qos, &uid, &size.to_cgroup(&self.settings))
            .await
            .map_err(failed)?;
        manager
            .set_huge_page_limits(qos, &uid, huge_pages)
            .await
            .map_err(failed)
    }

    pub(super) async fn remove(&self, task: &ActionTask) -> Result<(), ActionError> {
        let Some(manager) = &self.manager else {
            return Ok(());
        };
        let pod = task.pod();
        let classes: &[Qos] = match pod.container_names().next() {
            Some(_) => &[Qos::of(pod.spec())],
            // An orphan has no spec that would tell its class.
            None => &[Qos::Guaranteed, Qos::Burstable, Qos::BestEffort],
        };
        for class in classes {
            let removed = manager.remove_pod(*class, &pod.uid()).await;
            removed.map_err(|error| {
                task.fail(FAILED_CLEAN_UP, "can't remove the pod's cgroup", error)
            })?;
        }
        Ok(())
    }

    /// The working set of the container with this ID in bytes, or zero if it can't be read.
    pub(super) fn working_set(&self, pod: &Pod, id: &str) -> u64 {
        let cgroup = self.stats.pod(Qos::of(pod.spec()), &pod.uid());
        let memory = cgroup.and_then(|cgroup| cgroup.container(id)?.memory());
        memory.map_or(0, |memory| memory.working_set)
    }

    /// The settings of a container's cgroup that follow from its spec.
    pub(super) fn container_limits(
        &self,
        pod: &Pod,
        container: &Container,
    ) -> LinuxContainerResources {
        let host = self.node.borrow().resource_host(&self.settings);
        let mut limits = resources::for_container(pod, container, &host);
        if self.resources.is_pinned(&pod.uid(), &container.name) {
            limits.cpu_quota = -1;
        }
        limits
    }
}
