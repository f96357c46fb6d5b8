//! What the agent tells this crate about its pods.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus, Volume};

/// A pod's spec and current status, as the agent knows them.
#[derive(Clone)]
pub struct PodView {
    /// Its own `status` field is empty.
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    /// The runtime's ID of the pod's sandbox, while one is running.
    pub sandbox_id: Option<String>,
}

/// Where the agent keeps pods' files.
pub trait PodDirectories: Send + Sync + 'static {
    /// A folder on the file system that holds the pods' volumes.
    fn root(&self) -> &Path;
    /// The pod's log folder, which holds a folder for each container.
    fn logs(&self, pod: &Pod) -> PathBuf;
    /// The folder of one of the pod's volumes, if the agent keeps one for it.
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

/// The status of a container that is running.
pub(crate) struct RunningContainer<'a> {
    pub status: &'a ContainerStatus,
    /// The runtime's ID, without `containerd://`.
    pub id: &'a str,
    /// In seconds since 1970.
    pub started: i64,
}

impl<'a> RunningContainer<'a> {
    pub fn of(status: &'a ContainerStatus) -> Option<Self> {
        let running = status.state.as_ref()?.running.as_ref()?;
        let started_at = running.started_at.as_ref();
        Some(Self {
            status,
            id: status.container_id.as_deref()?.rsplit("://").next()?,
            started: started_at.map_or(0, |time| time.0.as_second()),
        })
    }
}

/// Sorts pods by namespace and name. Series are told apart by those, so of two pods with the same
/// name only the one with a running sandbox is kept.
pub(crate) fn sort_and_deduplicate(pods: &mut Vec<PodView>) {
    // Sorting borrowed keys keeps this from allocating.
    fn key(pod: &PodView) -> (&str, &str, bool) {
        (pod.namespace(), pod.name(), pod.sandbox_id.is_none())
    }
    pods.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    pods.dedup_by(|a, b| (a.namespace(), a.name()) == (b.namespace(), b.name()));
}
