//! The view of a pod's volumes, as the API server has them now. The cache keeps only their names.

use super::persistent_volume_claim::NewClaim;
use super::{LiveMetadata, kind, view};

kind!(PodVolumes: core::v1::Pod);

view! {
    pub struct PodVolumes {
        pub metadata: LiveMetadata,
        pub spec: PodVolumesSpec,
    }

    pub struct PodVolumesSpec {
        pub node_name: String,
        pub volumes: Vec<Volume>,
    }

    pub struct Volume {
        pub name: String,
        pub persistent_volume_claim: Option<ClaimSource>,
        pub ephemeral: Option<EphemeralSource>,
    }

    pub struct ClaimSource {
        pub claim_name: String,
    }

    pub struct EphemeralSource {
        pub volume_claim_template: NewClaim,
    }
}

/// The name of the claim that is made for a pod's generic ephemeral volume.
pub fn ephemeral_claim_name(pod: &str, volume: &str) -> String {
    format!("{pod}-{volume}")
}
