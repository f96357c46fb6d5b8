//! Tells which kind of volume an entry of `spec.volumes` is.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{
    EmptyDirVolumeSource, HostPathVolumeSource, Pod, Volume, VolumeProjection,
};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

/// The source of a volume that is given in the pod's spec itself, rather than through a claim.
#[derive(Clone, Copy)]
pub enum InlineSource<'a> {
    HostPath(&'a HostPathVolumeSource),
    EmptyDir(&'a EmptyDirVolumeSource),
    Projection(ProjectionKind),
}

/// The kinds of volume whose files the agent writes, and which containers can only read. This crate
/// calls them projections, since each of the first three is a special case of `projected`.
#[derive(Clone, Copy)]
pub enum ProjectionKind {
    ConfigMap,
    Secret,
    DownwardApi,
    Projected,
}

impl ProjectionKind {
    pub const ALL: [Self; 4] = [
        Self::ConfigMap,
        Self::Secret,
        Self::DownwardApi,
        Self::Projected,
    ];
}

impl<'a> InlineSource<'a> {
    /// Returns `None` for a claim, and for a kind that has no plugin.
    pub fn of(volume: &'a Volume) -> Option<Self> {
        let source = if let Some(host_path) = &volume.host_path {
            Self::HostPath(host_path)
        } else if let Some(empty_dir) = &volume.empty_dir {
            Self::EmptyDir(empty_dir)
        } else if volume.config_map.is_some() {
            Self::Projection(ProjectionKind::ConfigMap)
        } else if volume.secret.is_some() {
            Self::Projection(ProjectionKind::Secret)
        } else if volume.downward_api.is_some() {
            Self::Projection(ProjectionKind::DownwardApi)
        } else if volume.projected.is_some() {
            Self::Projection(ProjectionKind::Projected)
        } else {
            return None;
        };
        Some(source)
    }
}

/// Whether the volume comes through a PersistentVolumeClaim. A generic ephemeral volume does too.
pub fn is_claim(volume: &Volume) -> bool {
    volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
}

/// Whether the volume is a claim that the pod marks as `readOnly`.
pub fn is_read_only_claim(volume: &Volume) -> bool {
    let claim = volume.persistent_volume_claim.as_ref();
    claim.is_some_and(|claim| claim.read_only == Some(true))
}

/// Whether the volume is of a [`ProjectionKind`].
pub fn is_projection(volume: &Volume) -> bool {
    matches!(InlineSource::of(volume), Some(InlineSource::Projection(_)))
}

/// Lists the sources of a `projected` volume. Any other kind has none.
pub fn projected_sources(volume: &Volume) -> &[VolumeProjection] {
    let projected = volume.projected.as_ref();
    projected.map_or(&[], |projected| items(&projected.sources))
}

/// Lists the pod's volumes that a container mounts. As in kubelet, the others are never set up.
pub fn volumes_in_use(pod: &Pod) -> Vec<&Volume> {
    let mut names = HashSet::new();
    for container in pod.all_containers() {
        let mounts = items(&container.container.volume_mounts);
        names.extend(mounts.iter().map(|mount| mount.name.clone()));
    }
    items(&pod.spec().volumes)
        .iter()
        .filter(|volume| names.contains(&volume.name))
        .collect()
}
