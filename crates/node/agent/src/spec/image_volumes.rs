//! Image volumes, which the runtime mounts. The agent only pulls their images.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::{Container, ImageVolumeSource, Pod};
use plimsoll_cri::v1::{ImageSpec, Mount};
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

/// Takes the ID mappings off each mount of an image that the sandbox has `mounted` already.
///
/// containerd maps an image's IDs when it first mounts the image for a sandbox. If a later mount
/// has mappings too, containerd 2.1 passes them on to runc, which then fails.
pub fn map_ids_only_once(mounts: &mut [Mount], mut mounted: HashSet<String>) {
    for mount in mounts {
        if let Some(image) = &mount.image
            && !mounted.insert(image.image.clone())
        {
            mount.uid_mappings.clear();
            mount.gid_mappings.clear();
        }
    }
}
