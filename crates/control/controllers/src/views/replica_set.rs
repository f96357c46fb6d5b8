//! The view of a ReplicaSet, which also serves for a ReplicationController.

use super::pod_template::PodTemplate;
use super::{Conditions, ObjectMeta, kind, view};
use crate::json::{Opaque, Preserved};

kind!(ReplicaSet: apps::v1::ReplicaSet, core::v1::ReplicationController);

/// The condition that says why pods can't be created or deleted. A Deployment repeats it.
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

view! {
    pub struct ReplicaSet {
        pub metadata: ObjectMeta,
        pub spec: ReplicaSetSpec,
        pub status: ReplicaSetStatus,
    }

    pub struct ReplicaSetSpec {
        pub replicas: i64,
        pub min_ready_seconds: i64,
        /// Its shape differs between the two kinds. The cached `Object` has it parsed.
        pub selector: Preserved<Opaque>,
        pub template: PodTemplate,
    }

    pub struct ReplicaSetStatus {
        pub observed_generation: i64,
        pub replicas: i64,
        pub fully_labeled_replicas: i64,
        pub ready_replicas: i64,
        pub available_replicas: i64,
        /// A ReplicationController lacks it, and an API server drops it unless its gate is on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub terminating_replicas: Option<i64>,
        pub conditions: Conditions,
    }
}
