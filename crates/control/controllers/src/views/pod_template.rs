//! The view of a pod template, and of the new pod that is made from one.

use k8s_openapi::api::core::v1 as api;
use serde::{Deserialize, Serialize};

use super::{ObjectMeta, StringMap, kind, view};
use crate::json::Preserved;

kind!(Pod: core::v1::Pod);

/// A `spec.template`. It is copied with all its fields, including those that its view lacks.
pub type PodTemplate = Preserved<PodTemplateSpec>;

view! {
    pub struct PodTemplateSpec {
        pub metadata: TemplateMeta,
        pub spec: Preserved<PodSpec>,
    }

    /// The metadata that a pod takes from its template.
    pub struct TemplateMeta {
        pub labels: StringMap,
        pub annotations: StringMap,
        pub finalizers: Vec<String>,
    }

    /// The selector of a workload, which its template's labels must match.
    pub struct TemplateSelector {
        pub match_labels: StringMap,
    }

    /// A pod that is about to be created. The cache keeps only a summary of those that exist.
    pub struct Pod {
        pub metadata: ObjectMeta,
        pub spec: Preserved<PodSpec>,
    }

    pub struct PodSpec {
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        /// Each is `Preserved`, so that a volume which replaces another keeps none of its fields.
        pub volumes: Vec<Preserved<Volume>>,
        pub restart_policy: RestartPolicy,
        pub hostname: String,
        pub subdomain: String,
        pub host_network: bool,
        pub node_name: String,
        pub node_selector: StringMap,
        pub affinity: Affinity,
        pub tolerations: Vec<api::Toleration>,
    }

    pub struct Container {
        pub name: String,
        pub image: String,
        pub env: Vec<EnvVar>,
    }

    pub struct EnvVar {
        pub name: String,
        pub value_from: Option<EnvVarSource>,
    }

    pub struct EnvVarSource {
        pub field_ref: Option<ObjectFieldSelector>,
    }

    pub struct ObjectFieldSelector {
        pub field_path: String,
    }

    pub struct Volume {
        pub name: String,
        pub persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
    }

    pub struct PersistentVolumeClaimVolumeSource {
        pub claim_name: String,
    }

    pub struct Affinity {
        pub node_affinity: NodeAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<api::NodeSelector>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RestartPolicy {
    OnFailure,
    Never,
    #[default]
    #[serde(other)]
    Always,
}
