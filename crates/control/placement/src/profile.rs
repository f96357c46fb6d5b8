//! A scheduling profile: the settings of the plugins for one scheduler name.

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};

/// The default is kube-scheduler's default profile.
#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerProfile {
    /// The `spec.schedulerName` of the pods that it schedules.
    pub name: String,
    pub weights: ScoreWeights,
    pub scoring_strategy: ScoringStrategy,
    /// The resources that the strategy scores, each with its weight.
    pub scored_resources: Vec<(String, i64)>,
    /// The resources that NodeResourcesBalancedAllocation compares.
    pub balanced_resources: Vec<String>,
    /// Extended resources that the filter doesn't check.
    pub ignored_resources: Vec<String>,
    /// Groups of such resources. A resource's group is the part of its name before the slash.
    pub ignored_resource_groups: Vec<String>,
    /// A node affinity that applies to every pod, in addition to the pod's own.
    pub added_affinity: Option<NodeAffinity>,
    /// The spread constraints for pods that have none. `None` stands for the system's defaults,
    /// which spread across hosts and zones where possible.
    pub default_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// How much a node gains from each pod near it whose required affinity matches the new pod.
    pub hard_pod_affinity_weight: i64,
    pub ignore_preferred_terms_of_existing_pods: bool,
    pub preemption_enabled: bool,
}

/// The weight of each score plugin. Each score runs from 0 to 100 before it is weighted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScoreWeights {
    pub taint_toleration: f64,
    pub node_affinity: f64,
    pub topology_spread: f64,
    pub inter_pod_affinity: f64,
    pub resources_fit: f64,
    pub balanced_allocation: f64,
    pub image_locality: f64,
}

/// Whether NodeResourcesFit prefers empty nodes or full ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScoringStrategy {
    LeastAllocated,
    MostAllocated,
}

impl Default for SchedulerProfile {
    fn default() -> Self {
        Self {
            name: "default-scheduler".into(),
            weights: ScoreWeights {
                taint_toleration: 3.0,
                node_affinity: 2.0,
                topology_spread: 2.0,
                inter_pod_affinity: 2.0,
                resources_fit: 1.0,
                balanced_allocation: 1.0,
                image_locality: 1.0,
            },
            scoring_strategy: ScoringStrategy::LeastAllocated,
            scored_resources: vec![("cpu".into(), 1), ("memory".into(), 1)],
            balanced_resources: vec!["cpu".into(), "memory".into()],
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
            added_affinity: None,
            default_constraints: None,
            hard_pod_affinity_weight: 1,
            ignore_preferred_terms_of_existing_pods: false,
            preemption_enabled: true,
        }
    }
}

impl SchedulerProfile {
    /// Whether the filter skips this resource. Only extended resources can be ignored.
    pub(crate) fn ignores_resource(&self, resource: &str) -> bool {
        resource.split_once('/').is_some_and(|(group, _)| {
            self.ignored_resources.iter().any(|it| it == resource)
                || self.ignored_resource_groups.iter().any(|it| it == group)
        })
    }
}
