//! A pod as the pages need it, and where the agent keeps its files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus, Volume};

#[derive(Clone)]
pub struct PodView {
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    pub sandbox_id: Option<String>,
}

pub trait PodDirectories: Send + Sync + 'static {
    /// A folder on the file system that holds the pods' volumes.
    fn root(&self) -> &Path;
    /// It has a folder for each container.
    fn logs(&self, pod: &Pod) -> PathBuf;
    fn volume(&self, pod: &Pod, volume: &Volume) -> Option<PathBuf>;
}

impl PodView {
    pub(crate) fn name(&self) -> &str {
        self.pod.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.pod.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.pod.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let status = &self.status;
        let lists = [
            &status.init_container_statuses,
            &status.container_statuses,
            &status.ephemeral_container_statuses,
        ];
        lists.into_iter().flatten().flatten()
    }
}

/// The runtime's own ID of a container that runs, and when it started, in seconds since 1970.
pub(crate) fn running(container: &ContainerStatus) -> Option<(&str, i64)> {
    let started = container
        .state
        .as_ref()?
        .running
        .as_ref()?
        .started_at
        .as_ref()
        .map_or(0, |time| time.0.as_second());
    Some((
        container.container_id.as_deref()?.rsplit("://").next()?,
        started,
    ))
}

/// Sorts pods by name. Series are told apart by that, so of two with one name, only the one that
/// runs stays.
pub(crate) fn in_order(pods: &mut Vec<PodView>) {
    // Sorting borrowed keys keeps this from allocating.
    fn key(pod: &PodView) -> (&str, &str, bool) {
        (pod.namespace(), pod.name(), pod.sandbox_id.is_none())
    }
    pods.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    pods.dedup_by(|a, b| (a.namespace(), a.name()) == (b.namespace(), b.name()));
}
