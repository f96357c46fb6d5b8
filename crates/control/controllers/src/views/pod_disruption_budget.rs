//! The view of a PodDisruptionBudget.

use std::collections::BTreeMap;

use super::{Conditions, IntOrString, Time, kind, view};

kind!(PodDisruptionBudget: policy::v1::PodDisruptionBudget);

view! {
    pub struct PodDisruptionBudget {
        pub spec: PodDisruptionBudgetSpec,
        pub status: PodDisruptionBudgetStatus,
    }

    pub struct PodDisruptionBudgetSpec {
        pub min_available: Option<IntOrString>,
        pub max_unavailable: Option<IntOrString>,
    }

    pub struct PodDisruptionBudgetStatus {
        pub observed_generation: i64,
        pub expected_pods: i64,
        pub desired_healthy: i64,
        pub current_healthy: i64,
        pub disruptions_allowed: i64,
        /// When the API server allowed the eviction of each pod that isn't being deleted yet.
        pub disrupted_pods: BTreeMap<String, Option<Time>>,
        pub conditions: Conditions,
    }
}
