//! Measures what one pod uses on disk.

use std::time::Duration;

use plimsoll_base::task::blocking;
use plimsoll_node_stats::{Cgroup, disk};
use tokio::time::timeout;

use super::SignalReader;
use crate::{ActivePod, PodStoragePaths, policy::storage_limits::PodStorageUsage};

const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

/// Which of its running containers' files to measure, besides a pod's volumes.
#[derive(Clone, Copy)]
pub struct StorageParts {
    pub logs: bool,
    pub layers: bool,
}

/// Measures the volumes in `paths`, and the given `parts` of each running container.
pub async fn pod_storage_usage(
    signals: &SignalReader,
    pod: &ActivePod,
    paths: PodStoragePaths,
    parts: StorageParts,
) -> PodStorageUsage {
    let cgroup = pod.cgroup(&signals.reader);
    let scanned_pod = pod.clone();
    let mut usage = blocking(move || scan(&scanned_pod, cgroup.as_ref(), paths, parts)).await;
    if !parts.layers {
        return usage;
    }
    // The scan finds no layer for a container that has just exited, or whose root isn't an overlay.
    for (name, id) in pod.running_containers() {
        if usage.layers.iter().any(|(measured, _)| measured == name) {
            continue;
        }
        let call = disk::writable_layer_from_runtime(&signals.runtime, id);
        if let Ok(Some(layer)) = timeout(RUNTIME_TIMEOUT, call).await {
            usage.layers.push((name.to_owned(), layer));
        }
    }
    usage
}

/// Walks the pod's folders. It blocks.
fn scan(
    pod: &ActivePod,
    cgroup: Option<&Cgroup>,
    paths: PodStoragePaths,
    parts: StorageParts,
) -> PodStorageUsage {
    let mut usage = PodStorageUsage::default();
    for (name, folder) in paths.volumes {
        if let Some(volume) = disk::usage(&folder) {
            usage.volumes.push((name, volume));
        }
    }
    let measure_layer = |id| disk::usage(&cgroup?.container(id)?.writable_layer()?);
    for (name, id) in pod.running_containers() {
        if parts.logs
            && let Some(logs) = disk::usage(&paths.logs.join(name))
        {
            usage.logs.push((name.to_owned(), logs));
        }
        if parts.layers
            && let Some(layer) = measure_layer(id)
        {
            usage.layers.push((name.to_owned(), layer));
        }
    }
    usage
}
