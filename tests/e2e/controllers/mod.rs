//! The controllers, under upstream's default roles. Numbers in comments are those of reports
//! against kubernetes/kubernetes.

mod autoscaling;
mod certificates;
mod deployment_config;
mod faults;
mod guards;
mod housekeeping;
mod jobs;
mod nodes;
mod odd_objects;
mod outages;
mod quota;
mod refused_pods;
mod revisions;
mod rollouts;
mod spared;
mod storage;
mod support;

/// Each of these takes one sandbox through several scenarios, since starting one costs more than
/// they do.
mod ours {
    use super::*;
    use crate::harness::Sandbox;

    #[test]
    fn workloads_on_simulated_nodes() {
        let sandbox = Sandbox::builder().start();
        support::simulate(&sandbox);
        let rejected = faults::start_rejections(&sandbox);
        for scenario in [
            rollouts::kubectl_drives_a_deployment,
            rollouts::recreate_waits_for_the_old_pods_and_a_stuck_rollout_times_out,
            rollouts::stateful_and_daemon_sets_roll_and_roll_back,
            rollouts::scaling_down_takes_from_the_fullest_zone,
            rollouts::a_drain_waits_for_a_budget_that_names_the_blocker,
            deployment_config::rolls_scales_and_falls_back,
            spared::a_daemon_set_whose_new_pods_fail_stops_at_one_node,
        ] {
            scenario(&sandbox.namespace());
        }
        rejected();
        rollouts::either_program_takes_over_without_rolling_a_pod(&sandbox.namespace());
        faults::kills_at_any_moment_make_nothing_twice(&sandbox.namespace());
        faults::a_frozen_leader_does_no_harm_and_leads_again(&sandbox.namespace());
    }

    #[test]
    fn nodes_and_connections_that_fail() {
        let sandbox = Sandbox::builder().start();
        nodes::fail_alone_and_together(&sandbox.namespace());
        outages::a_frozen_api_server_uses_up_no_grace_period_and_no_toleration(
            &sandbox.namespace(),
        );
        outages::a_new_leader_starts_tolerations_over_and_applies_the_brakes_anew(
            &sandbox.namespace(),
        );
        faults::silent_connections_are_redialled_and_a_new_authority_is_published(
            &sandbox.namespace(),
        );
    }

    #[test]
    fn what_is_taken_for_an_outage() {
        let sandbox = Sandbox::builder().start();
        outages::a_toleration_that_ends_before_an_outage_is_noticed_starts_over_too(
            &sandbox.namespace(),
        );
        outages::a_node_that_cannot_be_written_holds_up_no_eviction(&sandbox.namespace());
    }
}
