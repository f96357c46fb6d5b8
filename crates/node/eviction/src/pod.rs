//! A pod on the node, as the eviction manager sees it.

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use plimsoll_model::{Qos, Uid};
use plimsoll_node_stats::{Cgroup, StatsReader};

/// A pod that hasn't terminated.
#[derive(Clone)]
pub struct ActivePod {
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    /// A critical pod is never evicted.
    pub critical: bool,
}

/// Where a pod writes, besides its containers' writable layers.
pub struct PodStoragePaths {
    /// The volumes that count as ephemeral storage, by name.
    pub volumes: Vec<(String, PathBuf)>,
    /// The pod's log folder, which holds a folder for each container.
    pub logs: PathBuf,
}

impl ActivePod {
    pub(crate) fn uid(&self) -> Uid {
        Uid::of(&self.pod.metadata)
    }

    pub(crate) fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or(&EMPTY)
    }

    pub(crate) fn cgroup(&self, reader: &StatsReader) -> Option<Cgroup> {
        reader.pod(Qos::of(self.spec()), &self.uid())
    }

    /// The name and the runtime's ID of each running container. kubelet counts no other container
    /// against a pod.
    pub(crate) fn running_containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let status = &*self.status;
        let lists = [
            &status.init_container_statuses,
            &status.container_statuses,
            &status.ephemeral_container_statuses,
        ];
        let all = lists.into_iter().flatten().flatten();
        all.filter_map(|container| {
            container.state.as_ref()?.running.as_ref()?;
            let id = container.container_id.as_ref()?.rsplit('/').next()?;
            Some((&*container.name, id))
        })
    }

    /// Whether the pod has had a container, which keeps its image from being removed.
    pub(crate) fn holds_an_image(&self) -> bool {
        let lists = [
            &self.status.init_container_statuses,
            &self.status.container_statuses,
        ];
        lists
            .into_iter()
            .flatten()
            .flatten()
            .any(|container| container.container_id.is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_init_container_that_has_finished_counts_for_nothing() {
        let container = |name: &str, state| {
            let id = format!("cri://{name}");
            json!({"name": name, "containerID": id, "state": state})
        };
        let status = json!({
            "initContainerStatuses": [container("init", json!({"terminated": {}}))],
            "containerStatuses": [container("main", json!({"running": {}}))],
        });
        let pod = ActivePod {
            pod: Arc::default(),
            status: Arc::new(from_value(status).unwrap()),
            critical: false,
        };
        assert_eq!(Vec::from_iter(pod.running_containers()), [("main", "main")]);
    }
}
