//! The fields of a KubeSchedulerConfiguration.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};
use serde::Deserialize;
use serde_json::Value;

/// Any field may be absent or null.
macro_rules! optional {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name {
            $(pub $field: Option<$type>,)*
        }
    )*};
}

optional! {
    struct File {
        api_version: String,
        kind: String,
        client_connection: Connection,
        leader_election: LeaderElection,
        profiles: Vec<Profile>,
        extenders: Vec<Value>,
        pod_initial_backoff_seconds: u32,
        pod_max_backoff_seconds: u32,
        parallelism: u32,
        percentage_of_nodes_to_score: u8,
        enable_profiling: bool,
        enable_contention_profiling: bool,
        delay_cache_until_active: bool,
    }
    struct Connection {
        kubeconfig: String,
        qps: f64,
        burst: u32,
        content_type: String,
        accept_content_types: String,
    }
    struct LeaderElection {
        leader_elect: bool,
        lease_duration: Span,
        renew_deadline: Span,
        retry_period: Span,
        resource_lock: String,
        resource_name: String,
        resource_namespace: String,
    }
    struct Profile {
        scheduler_name: String,
        percentage_of_nodes_to_score: u8,
        plugins: BTreeMap<String, Option<PluginSet>>,
        plugin_config: Vec<PluginConfig>,
    }
    struct PluginSet { enabled: Vec<Weighted>, disabled: Vec<Weighted>, }
    struct Weighted { name: String, weight: u32, }
    struct PluginConfig { name: String, args: PluginArgs, }
    struct PluginArgs {
        api_version: String,
        kind: String,
        scoring_strategy: ScoringStrategy,
        ignored_resources: Vec<String>,
        ignored_resource_groups: Vec<String>,
        resources: Vec<Weighted>,
        added_affinity: NodeAffinity,
        defaulting_type: String,
        default_constraints: Vec<TopologySpreadConstraint>,
        hard_pod_affinity_weight: u8,
        ignore_preferred_terms_of_existing_pods: bool,
        bind_timeout_seconds: u32,
        shape: Vec<Value>,
        min_candidate_nodes_percentage: u8,
        min_candidate_nodes_absolute: u32,
        filter_timeout: Span,
    }
    struct ScoringStrategy { r#type: String, resources: Vec<Weighted>, requested_to_capacity_ratio: Value, }
}

impl PluginArgs {
    /// The fields that are set, each with the plugin that has it, and whether it has an effect
    /// here.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        let all = [
            (
                self.scoring_strategy.is_some(),
                "scoringStrategy",
                "NodeResourcesFit",
                true,
            ),
            (
                self.ignored_resources.is_some(),
                "ignoredResources",
                "NodeResourcesFit",
                true,
            ),
            (
                self.ignored_resource_groups.is_some(),
                "ignoredResourceGroups",
                "NodeResourcesFit",
                true,
            ),
            (
                self.resources.is_some(),
                "resources",
                "NodeResourcesBalancedAllocation",
                true,
            ),
            (
                self.added_affinity.is_some(),
                "addedAffinity",
                "NodeAffinity",
                true,
            ),
            (
                self.defaulting_type.is_some(),
                "defaultingType",
                "PodTopologySpread",
                true,
            ),
            (
                self.default_constraints.is_some(),
                "defaultConstraints",
                "PodTopologySpread",
                true,
            ),
            (
                self.hard_pod_affinity_weight.is_some(),
                "hardPodAffinityWeight",
                "InterPodAffinity",
                true,
            ),
            (
                self.ignore_preferred_terms_of_existing_pods.is_some(),
                "ignorePreferredTermsOfExistingPods",
                "InterPodAffinity",
                true,
            ),
            (
                self.bind_timeout_seconds.is_some(),
                "bindTimeoutSeconds",
                "VolumeBinding",
                true,
            ),
            (self.shape.is_some(), "shape", "VolumeBinding", false),
            (
                self.min_candidate_nodes_percentage.is_some(),
                "minCandidateNodesPercentage",
                "DefaultPreemption",
                false,
            ),
            (
                self.min_candidate_nodes_absolute.is_some(),
                "minCandidateNodesAbsolute",
                "DefaultPreemption",
                false,
            ),
            (
                self.filter_timeout.is_some(),
                "filterTimeout",
                "DynamicResources",
                false,
            ),
        ];
        all.into_iter()
            .filter_map(|(is_set, field, plugin, acts)| is_set.then_some((field, plugin, acts)))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = plimsoll_config::duration::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        plimsoll_config::duration::parse_non_negative(&text).map(Self)
    }
}
