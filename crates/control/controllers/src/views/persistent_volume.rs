//! The view of a PersistentVolume. The rules for matching one to a claim are in the model, since
//! the scheduler shares them.

use k8s_openapi::api::core::v1::{HostPathVolumeSource, VolumeNodeAffinity};
use plimsoll_model::storage::VolumePhase;
use serde::{Deserialize, Serialize};

use super::persistent_volume_claim::BETA_STORAGE_CLASS;
use super::{ObjectMeta, ObjectReference, StringMap, kind, view};
use crate::json::Opaque;

kind!(PersistentVolume: core::v1::PersistentVolume);

view! {
    pub struct PersistentVolume {
        pub metadata: ObjectMeta,
        pub spec: PersistentVolumeSpec,
        pub status: PersistentVolumeStatus,
    }

    pub struct PersistentVolumeSpec {
        /// The claim that it is bound to, or without a UID the one that it is reserved for.
        pub claim_ref: Option<ObjectReference>,
        pub capacity: StringMap,
        pub access_modes: Vec<String>,
        pub storage_class_name: String,
        pub volume_attributes_class_name: Option<String>,
        pub persistent_volume_reclaim_policy: ReclaimPolicy,
        pub node_affinity: Option<VolumeNodeAffinity>,
        pub host_path: Option<HostPathVolumeSource>,
        pub csi: Option<Opaque>,
    }

    pub struct PersistentVolumeStatus {
        pub phase: VolumePhase,
        pub message: String,
    }
}

/// What becomes of a volume once its claim is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    Delete,
    Recycle,
    #[default]
    #[serde(other)]
    Retain,
}

impl PersistentVolume {
    pub fn set_phase(&mut self, phase: VolumePhase, message: &str) {
        self.status.phase = phase;
        self.status.message = message.into();
    }

    /// The name of its class, which is empty if it has none.
    pub fn storage_class(&self) -> &str {
        let annotated = self.metadata.annotation(BETA_STORAGE_CLASS);
        annotated.unwrap_or(&self.spec.storage_class_name)
    }

    /// The UID of the claim that it is or was bound to. It is empty for a free or reserved volume.
    pub fn claim_uid(&self) -> &str {
        self.spec.claim_ref.as_ref().map_or("", |claim| &claim.uid)
    }
}
