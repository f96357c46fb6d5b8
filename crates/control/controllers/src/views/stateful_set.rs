//! The view of a StatefulSet.

use serde::{Deserialize, Serialize};

use super::persistent_volume_claim::NewClaim;
use super::pod_template::{PodTemplate, TemplateSelector};
use super::{IntOrString, ObjectMeta, kind, view};

kind!(StatefulSet: apps::v1::StatefulSet);

view! {
    pub struct StatefulSet {
        pub metadata: ObjectMeta,
        /// No controller edits it, so a write of the status needn't encode its template.
        #[serde(skip_serializing)]
        pub spec: StatefulSetSpec,
        pub status: StatefulSetStatus,
    }

    pub struct StatefulSetSpec {
        pub replicas: i64,
        pub ordinals: StatefulSetOrdinals,
        pub selector: TemplateSelector,
        pub template: PodTemplate,
        pub volume_claim_templates: Vec<NewClaim>,
        pub service_name: String,
        pub pod_management_policy: PodManagementPolicy,
        pub update_strategy: StatefulSetUpdateStrategy,
        pub revision_history_limit: Option<i64>,
        pub min_ready_seconds: i64,
        #[serde(rename = "persistentVolumeClaimRetentionPolicy")]
        pub claim_retention_policy: ClaimRetentionPolicy,
    }

    pub struct StatefulSetOrdinals {
        pub start: i64,
    }

    pub struct StatefulSetUpdateStrategy {
        pub r#type: StatefulSetUpdateStrategyType,
        pub rolling_update: Option<RollingUpdateStatefulSet>,
    }

    pub struct RollingUpdateStatefulSet {
        pub partition: i64,
        /// An API server fills in 1 if its gate is on, and otherwise drops it.
        pub max_unavailable: Option<IntOrString>,
    }

    pub struct ClaimRetentionPolicy {
        pub when_deleted: ClaimRetention,
        pub when_scaled: ClaimRetention,
    }

    pub struct StatefulSetStatus {
        pub observed_generation: i64,
        pub replicas: i64,
        pub ready_replicas: i64,
        pub available_replicas: i64,
        pub current_replicas: i64,
        pub current_revision: String,
        pub updated_replicas: i64,
        pub update_revision: String,
        pub collision_count: Option<i64>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PodManagementPolicy {
    Parallel,
    #[default]
    #[serde(other)]
    OrderedReady,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StatefulSetUpdateStrategyType {
    OnDelete,
    #[default]
    RollingUpdate,
    Recreate,
    /// One that a later version adds.
    #[serde(untagged)]
    Unsupported(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ClaimRetention {
    Delete,
    #[default]
    #[serde(other)]
    Retain,
}
