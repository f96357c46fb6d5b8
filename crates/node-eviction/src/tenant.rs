//! A pod on the node, as eviction sees it.

use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use plimsoll_model::{Qos, Uid};
use plimsoll_node_stats::{Cgroup, Reader};

#[derive(Clone)]
pub struct Tenant {
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    /// Never to be evicted.
    pub critical: bool,
}

impl Tenant {
    pub(crate) fn uid(&self) -> Uid {
        Uid::of(&self.pod.metadata)
    }

    pub(crate) fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or(&EMPTY)
    }

    pub(crate) fn cgroup(&self, reader: &Reader) -> Option<Cgroup> {
        reader.pod(Qos::of(self.spec()), &self.uid())
    }

    /// The name and the runtime's ID of each container's latest run.
    pub(crate) fn containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let status = &*self.status;
        let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
        let all = lists.into_iter().flatten().flatten();
        all.filter_map(|container| Some((&*container.name, container.container_id.as_ref()?.rsplit('/').next()?)))
    }
}
