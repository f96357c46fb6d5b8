//! The settings of one scheduler name.

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub weights: Weights,
    pub strategy: Strategy,
    /// The resources that the strategy scores, with their weights.
    pub scored: Vec<(String, i64)>,
    pub balanced: Vec<String>,
    /// Extended resources that aren't checked, and the prefixes before the slash of more.
    pub ignored_resources: Vec<String>,
    pub ignored_groups: Vec<String>,
    /// Holds for every pod, beside its own.
    pub added_affinity: Option<NodeAffinity>,
    /// For pods without constraints. `None` is the system's: across hosts and zones, where
    /// possible.
    pub default_spread: Option<Vec<TopologySpreadConstraint>>,
    /// How much a node gains from each pod near it whose required affinity matches the newcomer.
    pub hard_affinity_weight: i64,
    pub ignore_others_preferences: bool,
    pub preempts: bool,
}

/// Each score runs from 0 to 100 before it is weighted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights {
    pub taints: f64,
    pub node_affinity: f64,
    pub spread: f64,
    pub pod_affinity: f64,
    pub fit: f64,
    pub balance: f64,
    pub images: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    LeastAllocated,
    MostAllocated,
}

impl Default for Profile {
    fn default() -> Self {
        let weights = Weights {
            taints: 3.0,
            node_affinity: 2.0,
            spread: 2.0,
            pod_affinity: 2.0,
            fit: 1.0,
            balance: 1.0,
            images: 1.0,
        };
        Self {
            name: "default-scheduler".into(),
            weights,
            strategy: Strategy::LeastAllocated,
            scored: vec![("cpu".into(), 1), ("memory".into(), 1)],
            balanced: vec!["cpu".into(), "memory".into()],
            ignored_resources: Vec::new(),
            ignored_groups: Vec::new(),
            added_affinity: None,
            default_spread: None,
            hard_affinity_weight: 1,
            ignore_others_preferences: false,
            preempts: true,
        }
    }
}

impl Profile {
    pub(crate) fn ignores(&self, resource: &str) -> bool {
        resource.split_once('/').is_some_and(|(group, _)| {
            self.ignored_resources.iter().any(|name| name == resource)
                || self.ignored_groups.iter().any(|name| name == group)
        })
    }
}
