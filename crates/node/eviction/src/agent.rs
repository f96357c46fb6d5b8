//! The interface through which the eviction manager acts on the node's pods.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;

use crate::pod::{ActivePod, PodStoragePaths};

/// The reason in the status of a pod that was evicted, or refused under pressure.
pub const REASON: &str = "Evicted";

/// What the eviction manager needs from the node agent.
pub trait NodeAgent: Send + Sync + 'static {
    /// Lists the pods that haven't terminated.
    fn active_pods(&self) -> Vec<ActivePod>;

    fn storage_paths(&self, pod: &Pod) -> PodStoragePaths;

    /// Evicts a pod, and returns once it has terminated and its resources are freed. Dropping the
    /// future doesn't stop the eviction.
    fn evict(&self, pod: &Arc<Pod>, eviction: Eviction) -> impl Future<Output = ()> + Send;

    /// Removes dead containers and their logs. Returns whether there were any.
    fn remove_dead_containers(&self) -> impl Future<Output = bool> + Send;

    /// Removes unused images until `bytes` are freed or none is left. Returns whether there were
    /// any.
    fn remove_unused_images(&self, bytes: u64) -> impl Future<Output = bool> + Send;

    /// Records a warning event about the Node.
    fn record_warning(&self, reason: &'static str, message: String);
}

/// Why and how a pod is evicted.
#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub message: String,
    /// A cap on the pod's own grace period. Zero kills it at once.
    pub grace: Option<Duration>,
    /// True if the node ran low, and false if the pod exceeded a limit of its own.
    pub disruption: bool,
}
