//! The view of a PersistentVolumeClaim.

use plimsoll_model::storage::ClaimPhase;

use super::{ObjectMeta, StringMap, kind, view};
use crate::json::{Opaque, Preserved};

kind!(PersistentVolumeClaim: core::v1::PersistentVolumeClaim);

/// The older way for a claim or a volume to name its class. It wins over `spec.storageClassName`.
pub const BETA_STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

view! {
    pub struct PersistentVolumeClaim {
        pub metadata: ObjectMeta,
        pub spec: PersistentVolumeClaimSpec,
        pub status: PersistentVolumeClaimStatus,
    }

    pub struct PersistentVolumeClaimSpec {
        pub volume_name: String,
        /// `None` asks for the default class, and an empty name for no class.
        pub storage_class_name: Option<String>,
        pub volume_attributes_class_name: Option<String>,
        pub access_modes: Vec<String>,
        pub volume_mode: Option<String>,
        pub resources: VolumeResources,
        pub selector: Option<Opaque>,
        pub data_source_ref: Option<Opaque>,
    }

    pub struct VolumeResources {
        pub requests: StringMap,
    }

    pub struct PersistentVolumeClaimStatus {
        pub phase: ClaimPhase,
        pub access_modes: Vec<String>,
        pub capacity: StringMap,
        pub allocated_resources: StringMap,
        pub current_volume_attributes_class_name: Option<String>,
        pub modify_volume_status: Option<ModifyVolumeStatus>,
    }

    pub struct ModifyVolumeStatus {
        pub target_volume_attributes_class_name: String,
    }

    /// A template for claims, or a claim to create from one.
    pub struct NewClaim {
        pub metadata: ObjectMeta,
        pub spec: Preserved<Opaque>,
    }
}

impl PersistentVolumeClaim {
    /// The class that it names, which is empty for no class. `None` if it leaves that open.
    pub fn requested_class(&self) -> Option<&str> {
        let annotated = self.metadata.annotation(BETA_STORAGE_CLASS);
        annotated.or(self.spec.storage_class_name.as_deref())
    }

    /// The name of its class, which is empty if it has none.
    pub fn storage_class(&self) -> &str {
        self.requested_class().unwrap_or_default()
    }
}
