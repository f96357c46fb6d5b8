//! PersistentVolumes and their claims, and the rules for which volume can be bound to which claim.
//!
//! The scheduler and the volume binder must agree on these rules, or the scheduler would reserve a
//! volume that the binder then refuses. The types hold only the fields that are read, and any field
//! may be absent, so they are for reading: never write one back to the API.

mod claim;
mod volume;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

pub use self::claim::{
    ClaimPhase, ClaimResources, PersistentVolumeClaim, PersistentVolumeClaimSpec,
    PersistentVolumeClaimStatus,
};
pub use self::volume::{
    ClaimRef, CsiVolumeSource, PersistentVolume, PersistentVolumeSpec, PersistentVolumeStatus,
    VolumeNodeAffinity, VolumePhase,
};
use crate::Quantity;
use crate::selectors::Labels;

/// The annotation on a claim that tells a provisioner on which node its volume is wanted.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The metadata of a volume or a claim.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageMeta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: StorageAnnotations,
    pub owner_references: Vec<StorageOwner>,
    pub deletion_timestamp: Option<Present>,
}

/// The annotations that take part in binding.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct StorageAnnotations {
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    pub bind_completed: Option<Present>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<String>,
    /// The older way to name a class. It wins over `spec.storageClassName`.
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub beta_storage_class: Option<String>,
}

/// An owner reference of a volume or a claim.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct StorageOwner {
    pub uid: String,
    pub controller: bool,
}

/// A resource list, of which only `storage` is read.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct StorageResources {
    pub storage: StorageSize,
}

/// A size in bytes. Decoding one never fails, since the API server has already accepted it.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "ApiQuantity")]
pub struct StorageSize(Quantity);

impl From<ApiQuantity> for StorageSize {
    fn from(quantity: ApiQuantity) -> Self {
        Self(Quantity::of(&quantity))
    }
}

/// Stands in for a field whose presence matters, but whose value doesn't.
#[derive(Debug, PartialEq)]
pub struct Present;

impl<'de> Deserialize<'de> for Present {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}
