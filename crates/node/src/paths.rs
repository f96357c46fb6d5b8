//! Where a pod's files live. These are kubelet's places, so that log shippers work and either agent can take over.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_model::Uid;

use crate::{manifest::Manifest, volumes};

const CONTAINER_LOGS: &str = "/var/log/containers";
/// Plugins have this built in, so it doesn't move with `--root-dir`.
pub const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

#[derive(Clone, Debug)]
pub struct Paths {
    /// With symbolic links resolved, as the mount table shows it.
    pub root: PathBuf,
    pub pod_logs: PathBuf,
}

impl Paths {
    pub fn pods(&self) -> PathBuf {
        self.root.join("pods")
    }

    pub fn pod(&self, uid: &Uid) -> PathBuf {
        self.pods().join(uid.as_str())
    }

    pub fn logs(&self, pod: &Pod) -> PathBuf {
        self.pod_logs.join(format!("{}_{}_{}", pod.namespace(), pod.name(), pod.uid()))
    }

    pub fn log_links(&self) -> &Path {
        Path::new(CONTAINER_LOGS)
    }

    /// The link by which log shippers find a container's log.
    pub fn log_link(&self, pod: &Pod, container: &str, id: &str) -> PathBuf {
        let mut stem = format!("{}_{}_{container}-{id}", pod.name(), pod.namespace());
        stem.truncate(stem.floor_char_boundary(251));
        self.log_links().join(stem + ".log")
    }

    /// A folder for one of our own caches.
    pub fn cache(&self, name: &str) -> PathBuf {
        self.root.join("plimsoll").join(name)
    }
}

impl plimsoll_node_stats::Layout for Paths {
    fn root(&self) -> &Path {
        &self.root
    }

    fn logs(&self, pod: &Pod) -> PathBuf {
        Paths::logs(self, pod)
    }

    fn volume(&self, pod: &Pod, volume: &Volume) -> Option<PathBuf> {
        volumes::path(&self.pod(&pod.uid()), volume)
    }
}
