//! What the scheduler keeps of a Node. A heartbeat changes none of it.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use k8s_openapi::api::core::v1::{ContainerImage, Taint};
use plimsoll_model::requests::ResourceList;
use plimsoll_model::selectors::Labels;
use plimsoll_model::{Resources, items};
use plimsoll_topology::NodeAllocations;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "NodeJson")]
pub struct Node {
    pub name: Rc<str>,
    pub(crate) labels: Labels,
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: bool,
    pub(crate) allocatable: Resources,
    /// The exclusive CPUs, NUMA memory and devices, as the node's agent has published them.
    pub(crate) allocations: Option<Rc<NodeAllocations>>,
    /// The node's images with their sizes in bytes, sorted by ID.
    pub(crate) images: Vec<(ImageId, i64)>,
}

impl Node {
    /// Whether every filter treats the two versions alike. Images affect only scores.
    pub(crate) fn filters_like(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.taints == other.taints
            && self.unschedulable == other.unschedulable
            && self.allocatable == other.allocatable
            && self.allocations == other.allocations
    }

    /// The size of an image in bytes, if the node has it.
    pub(crate) fn image_size(&self, image: ImageId) -> Option<i64> {
        let position = self.images.binary_search_by_key(&image, |(id, _)| *id);
        self.images.get(position.ok()?).map(|(_, size)| *size)
    }
}

/// A hash of an image's name. The names would take most of a node's memory here, and a collision
/// only shifts a score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ImageId(u64);

impl ImageId {
    pub fn of(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeJson {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "plimsoll.io/pinning")]
    pinning: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: SystemInfo,
    allocatable: Option<ResourceList>,
    images: Vec<ContainerImage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SystemInfo {
    kubelet_version: String,
}

impl From<NodeJson> for Node {
    fn from(json: NodeJson) -> Self {
        let mut images = Vec::new();
        for image in &json.status.images {
            let size = image.size_bytes.unwrap_or_default();
            images.extend(items(&image.names).iter().map(|it| (ImageId::of(it), size)));
        }
        images.sort_unstable();
        images.dedup_by_key(|(id, _)| *id);
        let allocations = NodeAllocations::from_annotation(
            json.metadata.annotations.pinning.as_deref(),
            &json.status.node_info.kubelet_version,
        );
        Self {
            name: json.metadata.name.into(),
            labels: json.metadata.labels,
            taints: json.spec.taints,
            unschedulable: json.spec.unschedulable,
            allocatable: Resources::of(json.status.allocatable.as_ref()),
            allocations: allocations.map(Rc::new),
            images,
        }
    }
}
