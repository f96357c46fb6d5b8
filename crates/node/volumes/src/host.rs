//! What volumes need from the rest of the node agent.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::{Client, escape, events::Recorder};
use plimsoll_cri::RuntimeClient;
use plimsoll_model::{Resources, requests::pod_limits};
use plimsoll_node_objects::{ObjectManager, OfflineCache};
use plimsoll_node_pod::{Paths, PodExt};

/// The agent's services, as the volume manager and its plugins see them.
pub struct VolumeHost {
    pub node_name: String,
    pub paths: Paths,
    /// `None` on a standalone node.
    pub client: Option<Client>,
    /// Tells whether a container still mounts a volume whose data is to be deleted.
    pub runtime: RuntimeClient,
    pub recorder: Recorder,
    /// Supplies the content of ConfigMaps and Secrets.
    pub objects: ObjectManager,
    /// Keeps service account tokens across a reboot.
    pub offline_cache: OfflineCache,
    /// Returns the node's present allocatable resources. They bound the size of a volume in memory,
    /// and stand in for missing limits in the downward API.
    pub allocatable: Box<dyn Fn() -> Resources + Send + Sync>,
}

impl VolumeHost {
    /// Returns the path of the Node's URL on the API server.
    pub(crate) fn node_api_path(&self) -> String {
        format!("/api/v1/nodes/{}", escape(&self.node_name))
    }

    /// Returns the most bytes that a volume in memory may hold: no more than the pod's memory
    /// limit, nor than is allocatable on the node.
    pub(crate) fn max_tmpfs_size(&self, pod: &Pod) -> i64 {
        let allocatable = (self.allocatable)().memory;
        match pod_limits(pod.spec()).memory {
            limit @ 1.. => limit.min(allocatable),
            _ => allocatable,
        }
    }
}
