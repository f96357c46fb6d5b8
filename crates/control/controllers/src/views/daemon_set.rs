//! The view of a DaemonSet.

use serde::{Deserialize, Serialize};

use super::pod_template::PodTemplate;
use super::{IntOrString, ObjectMeta, kind, view};

kind!(DaemonSet: apps::v1::DaemonSet);

view! {
    pub struct DaemonSet {
        pub metadata: ObjectMeta,
        /// No controller edits it, so a write of the status needn't encode its template.
        #[serde(skip_serializing)]
        pub spec: DaemonSetSpec,
        pub status: DaemonSetStatus,
    }

    pub struct DaemonSetSpec {
        pub template: PodTemplate,
        pub update_strategy: DaemonSetUpdateStrategy,
        pub min_ready_seconds: i64,
        pub revision_history_limit: Option<i64>,
    }

    pub struct DaemonSetUpdateStrategy {
        pub r#type: DaemonSetUpdateStrategyType,
        pub rolling_update: RollingUpdateDaemonSet,
    }

    pub struct RollingUpdateDaemonSet {
        pub max_surge: IntOrString,
        pub max_unavailable: IntOrString,
    }

    pub struct DaemonSetStatus {
        pub observed_generation: i64,
        pub desired_number_scheduled: usize,
        pub current_number_scheduled: usize,
        pub updated_number_scheduled: usize,
        pub number_misscheduled: usize,
        pub number_ready: usize,
        pub number_available: usize,
        pub number_unavailable: usize,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DaemonSetUpdateStrategyType {
    RollingUpdate,
    #[default]
    #[serde(other)]
    OnDelete,
}
