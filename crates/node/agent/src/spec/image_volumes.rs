//! Image volumes, which the runtime mounts. The agent only pulls their images.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ImageVolumeSource, Pod};
use plimsoll_cri::v1::ImageSpec;
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

/// The images of a container's image volumes, by the volumes' names.
pub type VolumeImages = BTreeMap<String, ImageSpec>;

/// The image volumes that `container` mounts, by name.
pub fn mounted_by<'a>(
    pod: &'a Pod,
    container: &Container,
) -> BTreeMap<&'a str, &'a ImageVolumeSource> {
    let all: BTreeMap<_, _> = items(&pod.spec().volumes)
        .iter()
        .filter_map(|volume| Some((volume.name.as_str(), volume.image.as_ref()?)))
        .collect();
    items(&container.volume_mounts)
        .iter()
        .filter_map(|mount| all.get_key_value(mount.name.as_str()))
        .map(|(name, source)| (*name, *source))
        .collect()
}
