//! A pod on the node, as eviction sees it.

use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use plimsoll_model::{Qos, Uid};
use plimsoll_node_stats::{Cgroup, StatsReader};

#[derive(Clone)]
pub struct ActivePod {
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    /// Never to be evicted.
    pub critical: bool,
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

    /// The name and the runtime's ID of each container that is running. kubelet counts no other
    /// against a pod.
    pub(crate) fn containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let status = &*self.status;
        let lists = [
            &status.init_container_statuses,
            &status.container_statuses,
            &status.ephemeral_container_statuses,
        ];
        let all = lists.into_iter().flatten().flatten();
        all.filter(|container| {
            container
                .state
                .as_ref()
                .is_some_and(|state| state.running.is_some())
        })
        .filter_map(|container| {
            Some((
                &*container.name,
                container.container_id.as_ref()?.rsplit('/').next()?,
            ))
        })
    }

    /// Whether it has had a container, which keeps an image from being removed.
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
        let container = |name: &str, state| json!({"name": name, "containerID": format!("cri://{name}"), "state": state});
        let status = json!({
            "initContainerStatuses": [container("init", json!({"terminated": {}}))],
            "containerStatuses": [container("main", json!({"running": {}}))],
        });
        let tenant = ActivePod {
            pod: Arc::default(),
            status: Arc::new(from_value(status).unwrap()),
            critical: false,
        };
        assert_eq!(Vec::from_iter(tenant.containers()), [("main", "main")]);
    }
}
