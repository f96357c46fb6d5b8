//! The fields of a KubeSchedulerConfiguration, as they are written.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};
use plimsoll_config::duration::{DurationError, parse_non_negative};
use serde::Deserialize;
use serde_json::Value;

pub(super) const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
pub(super) const KIND: &str = "KubeSchedulerConfiguration";

/// Declares structs in which every field is an `Option`, since any may be absent or null.
macro_rules! all_optional {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name {
            $(pub $field: Option<$type>,)*
        }
    )*};
}

all_optional! {
    struct KubeSchedulerConfiguration {
        api_version: String,
        kind: String,
        client_connection: ClientConnection,
        leader_election: LeaderElection,
        profiles: Vec<KubeSchedulerProfile>,
        extenders: Vec<Value>,
        pod_initial_backoff_seconds: u32,
        pod_max_backoff_seconds: u32,
        parallelism: u32,
        percentage_of_nodes_to_score: u8,
        enable_profiling: bool,
        enable_contention_profiling: bool,
        delay_cache_until_active: bool,
    }

    struct ClientConnection {
        kubeconfig: String,
        qps: f64,
        burst: u32,
        content_type: String,
        accept_content_types: String,
    }

    struct LeaderElection {
        leader_elect: bool,
        lease_duration: GoDuration,
        renew_deadline: GoDuration,
        retry_period: GoDuration,
        resource_lock: String,
        resource_name: String,
        resource_namespace: String,
    }

    struct KubeSchedulerProfile {
        scheduler_name: String,
        percentage_of_nodes_to_score: u8,
        plugins: PluginsByExtensionPoint,
        plugin_config: Vec<PluginConfig>,
    }

    struct PluginSet {
        enabled: Vec<Weighted>,
        disabled: Vec<Weighted>,
    }

    // A plugin or a resource, with its weight.
    struct Weighted {
        name: String,
        weight: u32,
    }

    struct PluginConfig {
        name: String,
        args: PluginArgs,
    }

    // The arguments of all plugins together. `plugin_args.rs` checks which plugin has each.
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
        filter_timeout: GoDuration,
    }

    struct ScoringStrategy {
        r#type: String,
        resources: Vec<Weighted>,
        requested_to_capacity_ratio: Value,
    }
}

pub(super) type PluginsByExtensionPoint = BTreeMap<String, Option<PluginSet>>;

/// Whether a `percentageOfNodesToScore` asks for only some nodes. Plimsoll always scores all.
pub(super) fn asks_for_sampling(percentage: Option<u8>) -> bool {
    percentage.is_some_and(|percentage| percentage % 100 != 0)
}

/// A duration as Go writes it, such as `1m30s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct GoDuration(pub Duration);

impl TryFrom<String> for GoDuration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_non_negative(&text).map(Self)
    }
}
