//! The controllers, with the rights that upstream's default roles give them.

mod admission_policies;
mod autoscaling;
mod certificates;
mod custom_metrics;
mod deployment_config;
mod faults;
mod gated;
mod guards;
mod housekeeping;
mod jobs;
mod legacy_tokens;
mod node_ttl;
mod nodes;
mod odd_objects;
mod outages;
mod quota;
mod refused_pods;
mod rejected_pods;
mod revisions;
mod rollouts;
mod service_cidrs;
mod spared;
mod storage;
mod support;

use self::custom_metrics::{AdaptedCluster, examples, twin};
use crate::harness::scenarios;

scenarios! {
    /// A sandbox without nodes, in which the controllers' flags and the metrics are the tests' own.
    mod without_nodes: AdaptedCluster = AdaptedCluster::start();
    step service_cidrs::delete_ranges;
    test node_ttl::the_ttl_of_nodes_follows_their_number;
    test legacy_tokens::only_generated_tokens_that_nothing_uses_are_retired;
    test examples::autoscalers_follow_pods_object_and_external_metrics;
    test service_cidrs::a_deleted_range_stays_while_only_it_covers_a_service needs delete_ranges;
    test twin::random_autoscalers_decide_as_upstreams_do;
}

mod ours {
    use super::rejected_pods::SimulatedCluster;
    use super::*;
    use crate::harness::Sandbox;

    scenarios! {
        /// A sandbox with three simulated nodes.
        mod workloads_on_simulated_nodes: SimulatedCluster = SimulatedCluster::start();
        step rejected_pods::create_a_set_whose_pods_are_rejected;
        test rollouts::kubectl_drives_a_deployment;
        test rollouts::recreate_waits_for_the_old_pods_and_a_stuck_rollout_times_out;
        test rollouts::stateful_and_daemon_sets_roll_and_roll_back;
        test rollouts::scaling_down_takes_from_the_fullest_zone;
        test rollouts::a_drain_waits_for_a_budget_that_names_the_blocker;
        test deployment_config::a_deployment_config_rolls_scales_and_falls_back;
        test spared::a_daemon_set_whose_new_pods_fail_stops_at_one_node;
        test rejected_pods::a_set_whose_pods_are_rejected_backs_off
            needs create_a_set_whose_pods_are_rejected;
        test rollouts::either_program_takes_over_without_rolling_a_pod;
        test faults::kills_at_any_moment_make_nothing_twice;
        test faults::a_frozen_leader_does_no_harm_and_leads_again;
    }

    scenarios! {
        /// A sandbox whose nodes are only objects.
        mod nodes_and_connections_that_fail: Sandbox = nodes::start_without_a_real_node();
        test nodes::one_lost_node_loses_its_pods_and_many_keep_theirs;
        test outages::a_frozen_api_server_uses_up_no_grace_period_and_no_toleration;
        test outages::a_new_leader_starts_tolerations_over_and_spares_a_failed_zone;
        test faults::silent_connections_are_redialled_and_a_new_authority_is_published;
    }

    scenarios! {
        mod what_is_taken_for_an_outage: Sandbox = Sandbox::builder().start();
        test outages::a_toleration_that_ends_before_an_outage_is_noticed_starts_over_too;
        test outages::a_node_that_cannot_be_written_holds_up_no_eviction;
    }
}
