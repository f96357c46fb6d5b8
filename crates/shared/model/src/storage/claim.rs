//! The fields of a PersistentVolumeClaim that decide which volume it can have.

use serde::{Deserialize, Serialize};

use super::{StorageMeta, StorageResources, StorageSize};
use crate::selectors::Selector;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PersistentVolumeClaim {
    pub metadata: StorageMeta,
    pub spec: PersistentVolumeClaimSpec,
    pub status: PersistentVolumeClaimStatus,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeClaimSpec {
    pub volume_name: String,
    pub storage_class_name: String,
    pub volume_attributes_class_name: String,
    pub access_modes: Vec<String>,
    pub volume_mode: String,
    pub selector: Selector,
    pub resources: ClaimResources,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ClaimResources {
    pub requests: StorageResources,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PersistentVolumeClaimStatus {
    pub phase: ClaimPhase,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum ClaimPhase {
    Pending,
    Bound,
    Lost,
    /// The phase is absent, or is one that this release doesn't know.
    #[default]
    #[serde(other)]
    Unknown,
}

impl PersistentVolumeClaim {
    /// Whether the binder has finished binding the claim. Naming a volume is not enough.
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.bind_completed.is_some()
    }

    /// The name of the claim's StorageClass, which is empty if it has none.
    pub fn storage_class(&self) -> &str {
        let annotated = self.metadata.annotations.beta_storage_class.as_ref();
        annotated.unwrap_or(&self.spec.storage_class_name)
    }

    pub fn requested_size(&self) -> StorageSize {
        self.spec.resources.requests.storage
    }
}
