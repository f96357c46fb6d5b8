//! The objects that group pods. Namespaces are selected by affinity terms, Services and controllers
//! decide the default spreading, and disruption budgets guide preemption.

use std::collections::BTreeMap;

use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::storage::Present;

use super::{ObjectName, api_structs};

api_structs! {
    struct Namespace {
        metadata: NamespaceMeta,
    }
    struct NamespaceMeta {
        namespace: String,
        name: String,
        labels: Labels,
    }

    struct Service {
        metadata: ObjectName,
        spec: SpecWithLabelMap,
    }
    struct ReplicationController {
        metadata: ObjectName,
        spec: SpecWithLabelMap,
    }
    struct SpecWithLabelMap {
        selector: Labels,
    }

    struct ReplicaSet {
        metadata: ObjectName,
        spec: SpecWithSelector,
    }
    struct StatefulSet {
        metadata: ObjectName,
        spec: SpecWithSelector,
    }
    struct SpecWithSelector {
        selector: Selector,
    }

    struct PodDisruptionBudget {
        metadata: ObjectName,
        spec: PodDisruptionBudgetSpec,
        status: PodDisruptionBudgetStatus,
    }
    struct PodDisruptionBudgetSpec {
        selector: Option<Selector>,
    }
    struct PodDisruptionBudgetStatus {
        disruptions_allowed: i64,
        disrupted_pods: BTreeMap<String, Present>,
    }
}
