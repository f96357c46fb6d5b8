//! Measures what one pod has on disk.

use std::time::Duration;

use plimsoll_node_stats::disk;

use super::{Gauges, blocking};
use crate::{ActivePod, PodStoragePaths, decide::limits::Footprint};

const RUNTIME_PATIENCE: Duration = Duration::from_secs(2);

/// Of the volumes in `storage_paths`, and of the containers' logs and layers if those are asked for.
pub async fn footprint(
    gauges: &Gauges,
    tenant: &ActivePod,
    storage_paths: PodStoragePaths,
    logs: bool,
    layers: bool,
) -> Footprint {
    let (group, own) = (tenant.cgroup(&gauges.reader), tenant.clone());
    let mut found = blocking(move || {
        let volumes = storage_paths
            .volumes
            .into_iter()
            .filter_map(|(name, folder)| Some((name, disk::usage(&folder)?)));
        let log = |(name, _): (&str, _)| {
            Some((
                name.to_owned(),
                disk::usage(&storage_paths.logs.join(name))?,
            ))
        };
        let layer = |(name, id): (&str, _)| {
            Some((
                name.to_owned(),
                disk::usage(&group.as_ref()?.container(id)?.writable_layer()?)?,
            ))
        };
        Footprint {
            volumes: volumes.collect(),
            logs: own.containers().filter(|_| logs).filter_map(log).collect(),
            layers: own
                .containers()
                .filter(|_| layers)
                .filter_map(layer)
                .collect(),
        }
    })
    .await;
    // Those that have just exited, or whose root isn't an overlay.
    for (name, id) in tenant.containers() {
        if layers && found.layers.iter().all(|(measured, _)| measured != name) {
            let asked = tokio::time::timeout(
                RUNTIME_PATIENCE,
                disk::layer_by_runtime(&gauges.runtime, id),
            )
            .await;
            found
                .layers
                .extend(asked.ok().flatten().map(|usage| (name.to_owned(), usage)));
        }
    }
    found
}
