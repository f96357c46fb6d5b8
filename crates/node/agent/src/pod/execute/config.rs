//! Gathers what the CRI configuration of a sandbox or a container takes from the node. The
//! translation itself is in [`crate::spec`].

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_cri::v1::{ContainerConfig, PodSandboxConfig};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_objects::{ObjectError, ObjectManager, ServiceLister};
use plimsoll_node_pod::Paths;
use tokio::sync::watch;

use crate::{
    node::LocalNode,
    runtime::RuntimeHealth,
    spec::{
        container::{self, ContainerConfigError, ContainerHost, NewContainer},
        dns::DnsWarning,
        sandbox::{self, SandboxConfigError, SandboxHost},
        support,
    },
};

/// Builds configurations from the node's state at the moment of each start.
pub struct ConfigBuilder {
    pub settings: Arc<NodeSettings>,
    pub paths: Paths,
    /// `None` where `cgroupsPerQOS` is off.
    pub cgroups: Option<CgroupManager>,
    pub objects: ObjectManager,
    pub services: ServiceLister,
    pub node: watch::Receiver<LocalNode>,
    pub health: watch::Receiver<RuntimeHealth>,
}

impl ConfigBuilder {
    /// The runtime handler of the pod's RuntimeClass. The default handler has an empty name.
    pub async fn runtime_handler(&self, pod: &Pod) -> Result<String, ObjectError> {
        sandbox::runtime_handler(pod, &self.objects, &self.health).await
    }

    pub(super) fn sandbox(
        &self,
        pod: &Pod,
        attempt: u32,
        warn: impl FnMut(DnsWarning),
    ) -> Result<PodSandboxConfig, SandboxConfigError> {
        let host = SandboxHost {
            settings: &self.settings,
            paths: &self.paths,
            node_ips: &self.node.borrow().ips,
            cgroups: self.cgroups.as_ref(),
        };
        sandbox::config(pod, attempt, &host, warn)
    }

    pub(super) async fn container(
        &self,
        pod: &Arc<Pod>,
        new: NewContainer,
    ) -> Result<ContainerConfig, ContainerConfigError> {
        container::config(pod, new, &self.container_host()).await
    }

    /// The pod's fields that the runtime's `handler` can't honour.
    pub(super) fn unsupported_in_pod(&self, pod: &Pod, handler: &str) -> Vec<String> {
        support::pod_on_runtime(pod, &self.health.borrow(), handler)
    }

    /// The annotations and volumes that only another runtime would honour for the container.
    pub(super) fn unsupported_in_container(
        &self,
        pod: &Pod,
        container: &Container,
        is_pinned: bool,
    ) -> Vec<String> {
        let runtime = self.health.borrow();
        let mut fields = support::crio_annotations(pod, &runtime.name, is_pinned);
        fields.extend(support::container_on_runtime(pod, container, &runtime));
        fields
    }

    fn container_host(&self) -> ContainerHost<'_> {
        let node = self.node.borrow();
        ContainerHost {
            paths: &self.paths,
            objects: &self.objects,
            services: &self.services,
            health: &self.health,
            allocatable: node.allocatable.clone(),
            selinux: node.has_selinux,
            masked_paths: node.masked_paths.clone(),
            resources: node.resource_host(&self.settings),
        }
    }
}
