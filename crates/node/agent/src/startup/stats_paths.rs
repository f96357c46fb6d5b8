//! Connects the stats crate, which measures pods' disk usage, to the crates that know their paths.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_node_pod::{Paths, PodExt};
use plimsoll_node_stats::PodDirectories;
use plimsoll_node_volumes::inline_volume_path;

/// Tells the stats crate where a pod's logs and volumes are.
pub struct StatsPaths(pub Paths);

impl PodDirectories for StatsPaths {
    fn root(&self) -> &Path {
        &self.0.root
    }

    fn logs(&self, pod: &Pod) -> PathBuf {
        self.0.pod_log_dir(pod)
    }

    fn volume(&self, pod: &Pod, volume: &Volume) -> Option<PathBuf> {
        inline_volume_path(&self.0.pod_dir(&pod.uid()), volume)
    }
}
