//! What the scheduler keeps of a Node. A heartbeat changes none of it.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use k8s_openapi::api::core::v1::{ContainerImage, Taint};
use plimsoll_model::Resources;
use plimsoll_model::requests::ResourceList;
use plimsoll_model::selectors::Labels;
use plimsoll_topology::NodeAllocations;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "Object")]
pub struct Node {
    pub name: Rc<str>,
    pub(crate) labels: Labels,
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: bool,
    pub(crate) allocatable: Resources,
    /// What its agent has published of exclusive CPUs, NUMA memory and devices.
    pub(crate) ledger: Option<Rc<NodeAllocations>>,
    /// With their sizes, sorted.
    pub(crate) images: Vec<(ImageId, i64)>,
}

impl Node {
    pub(crate) fn takes_the_same_pods(&self, other: &Self) -> bool {
        (
            &self.labels,
            &self.taints,
            self.unschedulable,
            &self.allocatable,
            &self.ledger,
        ) == (
            &other.labels,
            &other.taints,
            other.unschedulable,
            &other.allocatable,
            &other.ledger,
        )
    }
}

/// A hash of an image's name. The names would be most of a node's memory, and a collision only
/// shifts a score.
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
struct Object {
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
#[serde(default, rename_all = "camelCase")]
struct System {
    kubelet_version: String,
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
    node_info: System,
    allocatable: Option<ResourceList>,
    images: Vec<ContainerImage>,
}

impl From<Object> for Node {
    fn from(
        Object {
            metadata,
            spec,
            status,
        }: Object,
    ) -> Self {
        let mut images = Vec::new();
        for image in status.images {
            let size = image.size_bytes.unwrap_or_default();
            images.extend(
                image
                    .names
                    .iter()
                    .flatten()
                    .map(|name| (ImageId::of(name), size)),
            );
        }
        images.sort_unstable();
        images.dedup_by_key(|(id, _)| *id);
        let ledger = NodeAllocations::from_annotation(
            metadata.annotations.pinning.as_deref(),
            &status.node_info.kubelet_version,
        );
        Self {
            ledger: ledger.map(Rc::new),
            name: metadata.name.into(),
            labels: metadata.labels,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            allocatable: Resources::of(status.allocatable.as_ref()),
            images,
        }
    }
}
