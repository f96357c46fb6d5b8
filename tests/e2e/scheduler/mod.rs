//! The scheduler, on the real API server. Numbers in comments are those of reports against
//! kubernetes/kubernetes.

mod comparison;
mod deployed;
mod faults;
mod placing;
mod port;
mod preemption;
mod stage;
mod volumes;
mod why;

/// Each of these takes one sandbox through several scenarios, since starting one costs more than
/// they do.
mod ours {
    use super::stage::Stage;
    use super::*;

    #[test]
    fn places_explains_and_preempts() {
        let sandbox = Stage::sandbox();
        let stage = Stage::new(&sandbox);
        for scenario in [
            placing::pods_without_requests_spread_evenly,
            placing::a_pod_that_does_not_fit_is_told_once_and_waits_for_what_could_help,
            placing::gates_other_schedulers_and_resource_claims,
            placing::a_rollout_spreads_each_revision_over_the_zones_that_it_may_use,
            placing::a_refused_binding_frees_its_room,
            placing::profiles_have_their_own_strategies,
            preemption::takes_the_least_and_heeds_budgets,
            preemption::a_stuck_victim_ends_the_nomination,
            why::names_the_groups_and_the_nearest_miss,
        ] {
            scenario(&stage);
            stage.clear();
        }
    }

    #[test]
    fn agrees_with_kube_scheduler_on_random_clusters() {
        comparison::run(&Stage::new(&Stage::sandbox()));
    }

    #[test]
    fn outlasts_faults_and_guards_its_port() {
        let sandbox = Stage::sandbox();
        let stage = Stage::new(&sandbox);
        for scenario in [
            faults::a_relist_frees_the_room_of_a_deleted_pod,
            faults::an_outage_makes_a_follower_that_leads_again,
            faults::a_frozen_leader_is_replaced_and_follows,
            faults::silent_connections_are_redialled,
            port::is_guarded_as_upstreams,
        ] {
            scenario(&stage);
            stage.clear();
        }
    }
}
