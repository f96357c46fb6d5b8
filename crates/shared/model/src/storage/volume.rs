//! The fields of a PersistentVolume that decide which claims it matches, and which nodes reach it.

use k8s_openapi::api::core::v1::NodeSelector;
use serde::{Deserialize, Serialize};

use super::{PersistentVolumeClaim, Present, StorageMeta, StorageResources, StorageSize};
use crate::selectors::{Labels, selector_matches};

/// The zone and region labels, each with its deprecated name.
const ZONE_LABELS: [[&str; 2]; 2] = [
    [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
    ],
    [
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/region",
    ],
];

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: StorageMeta,
    pub spec: PersistentVolumeSpec,
    pub status: PersistentVolumeStatus,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeSpec {
    pub claim_ref: Option<ClaimRef>,
    pub storage_class_name: String,
    pub volume_attributes_class_name: String,
    pub access_modes: Vec<String>,
    pub volume_mode: String,
    pub capacity: StorageResources,
    pub node_affinity: VolumeNodeAffinity,
    pub csi: Option<CsiVolumeSource>,
    pub aws_elastic_block_store: Option<Present>,
    pub gce_persistent_disk: Option<Present>,
    pub azure_disk: Option<Present>,
    pub cinder: Option<Present>,
}

/// The claim that a volume is bound to. The UID is empty if a user reserved the volume by name.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct VolumeNodeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiVolumeSource {
    pub driver: String,
    pub volume_handle: String,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PersistentVolumeStatus {
    pub phase: VolumePhase,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum VolumePhase {
    Pending,
    Available,
    Bound,
    Released,
    Failed,
    /// The phase is absent, or is one that this release doesn't know.
    #[default]
    #[serde(other)]
    Unknown,
}

impl PersistentVolume {
    /// The name of the volume's StorageClass, which is empty if it has none.
    pub fn storage_class(&self) -> &str {
        let annotated = self.metadata.annotations.beta_storage_class.as_ref();
        annotated.unwrap_or(&self.spec.storage_class_name)
    }

    /// Whether the volume's `claimRef` names this claim. The claim may not point back yet.
    pub fn is_bound_to(&self, claim: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|claim_ref| {
            claim_ref.namespace == claim.metadata.namespace
                && claim_ref.name == claim.metadata.name
                && (claim_ref.uid.is_empty() || claim_ref.uid == claim.metadata.uid)
        })
    }

    /// Whether a claim that names no volume may be given this one. A volume that is pre-bound to
    /// the claim may be of any class, and have any labels.
    pub fn matches_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        if self.is_bound_to(claim) {
            return self.has_size_and_modes_for(claim);
        }
        self.spec.claim_ref.is_none()
            && self.status.phase == VolumePhase::Available
            && claim.spec.selector.matches(&self.metadata.labels)
            && self.satisfies_claim(claim)
    }

    /// Whether the volume has the class, size and modes that the claim asks for. This is all that
    /// is checked when a claim names its volume.
    pub fn satisfies_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        self.storage_class() == claim.storage_class() && self.has_size_and_modes_for(claim)
    }

    fn has_size_and_modes_for(&self, claim: &PersistentVolumeClaim) -> bool {
        let has_access_mode = |mode| self.spec.access_modes.contains(mode);
        self.spec.capacity.storage >= claim.requested_size()
            && (self.spec.volume_mode == "Block") == (claim.spec.volume_mode == "Block")
            && self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            && claim.spec.access_modes.iter().all(has_access_mode)
            && self.metadata.deletion_timestamp.is_none()
    }

    /// Of the volumes that match a claim, the claim gets the one with the least key: the fewest
    /// access modes, and then the smallest size.
    pub fn best_fit_key(&self) -> (usize, StorageSize) {
        (self.spec.access_modes.len(), self.spec.capacity.storage)
    }

    /// Whether the volume's node affinity allows this node.
    pub fn matches_node_affinity(&self, node_name: &str, node_labels: &Labels) -> bool {
        let required = self.spec.node_affinity.required.as_ref();
        required.is_none_or(|selector| selector_matches(selector, node_name, node_labels))
    }

    /// Whether the volume's zone and region labels, which predate node affinity, allow this node.
    /// A node with no such label counts as being in every zone.
    pub fn matches_node_zone(&self, node_labels: &Labels) -> bool {
        let mut zone_keys = ZONE_LABELS.iter().flatten();
        if !zone_keys.any(|key| node_labels.contains_key(*key)) {
            return true;
        }
        let allows = |key: &str, stable_key: &str| {
            let Some(volume_zones) = self.metadata.labels.get(key) else {
                return true;
            };
            let node_zone = node_labels.get(key).or_else(|| node_labels.get(stable_key));
            node_zone.is_some_and(|own| volume_zones.split("__").any(|zone| own == zone.trim()))
        };
        ZONE_LABELS
            .iter()
            .all(|[stable, deprecated]| allows(stable, stable) && allows(deprecated, stable))
    }

    /// The CSI driver that attaches the volume, and a name that is unique among that driver's
    /// volumes. In-tree volume types count for the driver that they were migrated to.
    pub fn csi_driver_and_handle(&self) -> Option<(&str, &str)> {
        let spec = &self.spec;
        if let Some(csi) = &spec.csi {
            return Some((&csi.driver, &csi.volume_handle));
        }
        let migrated = [
            (&spec.aws_elastic_block_store, "ebs.csi.aws.com"),
            (&spec.gce_persistent_disk, "pd.csi.storage.gke.io"),
            (&spec.azure_disk, "disk.csi.azure.com"),
            (&spec.cinder, "cinder.csi.openstack.org"),
        ];
        let (_, driver) = migrated.into_iter().find(|(source, _)| source.is_some())?;
        Some((driver, &self.metadata.name))
    }
}
