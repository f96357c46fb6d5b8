//! The scheduler, on the real API server.

mod cluster;
mod comparison;
mod deployed;
mod faults;
mod placing;
mod port;
mod preemption;
mod volumes;
mod why;

mod ours {
    use super::cluster::SchedulerCluster;
    use super::*;
    use crate::harness::scenarios;

    scenarios! {
        mod places_explains_and_preempts: SchedulerCluster = SchedulerCluster::start();
        test placing::pods_without_requests_spread_evenly;
        test placing::a_pod_that_does_not_fit_is_told_once_and_waits_for_what_could_help;
        test placing::gates_other_schedulers_and_resource_claims_hold_a_pod_back;
        test placing::a_rollout_spreads_each_revision_over_the_zones_that_it_may_use;
        test placing::a_refused_binding_frees_its_room;
        test placing::profiles_have_their_own_strategies;
        test preemption::preemption_takes_the_least_and_heeds_budgets;
        test preemption::a_stuck_victim_ends_the_nomination;
        test why::why_names_the_groups_and_the_nearest_miss;
    }

    #[test]
    fn agrees_with_kube_scheduler_on_random_clusters() {
        let cluster = SchedulerCluster::start();
        comparison::run(&cluster);
    }

    scenarios! {
        mod outlasts_faults_and_guards_its_port: SchedulerCluster = SchedulerCluster::start();
        test faults::a_relist_frees_the_room_of_a_deleted_pod;
        test faults::an_outage_makes_a_follower_that_leads_again;
        test faults::a_frozen_leader_is_replaced_and_follows
            needs an_outage_makes_a_follower_that_leads_again;
        test faults::silent_connections_are_redialled;
        test port::the_port_is_guarded_as_upstreams_is;
    }
}
