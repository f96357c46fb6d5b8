//! The view of a StorageClass.

use serde::{Deserialize, Serialize};

use super::persistent_volume::ReclaimPolicy;
use super::{ObjectMeta, kind, view};

kind!(StorageClass: storage::v1::StorageClass);

view! {
    pub struct StorageClass {
        pub metadata: ObjectMeta,
        pub provisioner: String,
        pub reclaim_policy: ReclaimPolicy,
        pub volume_binding_mode: VolumeBindingMode,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum VolumeBindingMode {
    WaitForFirstConsumer,
    #[default]
    #[serde(other)]
    Immediate,
}

impl StorageClass {
    /// Whether its claims are bound only once the scheduler has a pod for them.
    pub fn waits_for_first_consumer(&self) -> bool {
        self.volume_binding_mode == VolumeBindingMode::WaitForFirstConsumer
    }

    pub fn is_default(&self) -> bool {
        let annotations = [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ];
        annotations
            .into_iter()
            .any(|key| self.metadata.annotation(key) == Some("true"))
    }
}
