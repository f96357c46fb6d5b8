//! Lasting clusters, in sandboxes of several nodes. Each node runs the real `plimsoll up` or
//! `plimsoll join`.

mod authority;
mod availability;
mod balancer;
mod defaults;
mod expiry;
mod files;
mod full_etcd;
mod guard;
mod hosts;
mod joining;
mod keys;
mod machine;
mod purge;
mod renewal;
mod snapshots;
mod soak;

/// Each of these takes one sandbox through several scenarios, since starting one costs more than
/// most of them do.
mod ours {
    use super::machine::Cluster;
    use super::*;

    #[test]
    fn three_control_planes_outlast_any_one() {
        let cluster = Cluster::start(4, 3, &[]);
        guard::costs_almost_nothing(&cluster);
        // As when its Node was deleted and has registered again. Its member must outlast the faults
        // all the same.
        cluster.kubectl(&[
            "-n",
            "kube-system",
            "delete",
            "configmap",
            "plimsoll-node-node0",
        ]);
        availability::no_fault_loses_a_write_or_stops_the_load(&cluster);
        if crate::harness::long() {
            availability::a_server_that_stalls_again_keeps_its_connections_for_a_while(&cluster);
            authority::is_replaced_in_stages(&cluster);
            availability::a_member_that_lost_its_disk_enters_anew(&cluster);
        }
        availability::control_planes_leave(&cluster);
    }

    #[test]
    fn certificates_renew_and_a_cluster_outlives_them() {
        let cluster = Cluster::start(2, 1, &["--cert-lifetime=60s"]);
        renewal::nothing_restarts_and_no_request_fails(&cluster);
        expiry::a_cluster_that_was_off_comes_back(&cluster);
        expiry::a_worker_is_held_to_its_node(&cluster);
    }

    #[test]
    fn a_new_cluster_is_safe_by_default() {
        let cluster = Cluster::start(2, 1, &[]);
        defaults::a_sandbox_stays_open(&cluster);
        balancer::strangers_hold_a_bounded_number_of_connections(&cluster);
        keys::encryption::one_command_replaces_the_key(&cluster);
        purge::asks_before_it_deletes_volumes(&cluster);
        defaults::a_new_cluster_enforces_the_baseline_on_each_server(&cluster);
        defaults::a_restore_keeps_the_choice_beside_the_users_own_files(&cluster);
        defaults::a_cluster_whose_settings_do_not_say_only_warns(&cluster);
    }

    #[test]
    fn a_full_etcd_heals() {
        let control_planes = if crate::harness::long() { 3 } else { 2 };
        let cluster = Cluster::start_with(
            control_planes,
            control_planes,
            full_etcd::with_a_small_quota(),
        );
        full_etcd::old_history_goes_before_the_quota_is_reached(&cluster);
        full_etcd::a_burst_of_history_is_cleared(&cluster);
        full_etcd::live_objects_are_named_as_the_cause_and_can_be_deleted(&cluster);
        full_etcd::a_restore_with_an_alarm_and_no_room_starts(&cluster);
    }

    #[test]
    fn keys_stay_with_the_control_plane_and_can_be_replaced() {
        let cluster = Cluster::start(3, 2, &[]);
        keys::forgery::no_config_map_makes_a_token(&cluster);
        keys::forgery::no_config_map_adds_an_authority(&cluster);
        keys::forgery::no_config_map_widens_a_workers_certificate(&cluster);
        keys::forgery::only_a_control_plane_gets_the_keys(&cluster);
        keys::encryption::a_new_cluster_encrypts_from_the_start(&cluster);
        keys::encryption::a_cluster_of_format_1_migrates_once_all_are_upgraded(&cluster);
        if crate::harness::long() {
            keys::service_accounts::a_worker_with_a_certificate_from_upstreams_signer_renews(
                &cluster,
            );
        }
        keys::service_accounts::no_token_ends_until_its_key_is_retired(&cluster);
        if crate::harness::long() {
            keys::encryption::the_key_is_replaced_through_a_crash_in_each_stage(&cluster);
            keys::recovery::the_last_copy_of_a_key_stays_and_a_lost_one_is_fetched(&cluster);
        }
        cluster.machine(1).cut_power();
        if crate::harness::long() {
            keys::recovery::a_snapshot_from_the_middle_of_a_change_opens_whole(&cluster);
        }
        keys::recovery::a_snapshot_of_format_1_opens_whole_and_is_encrypted(&cluster);
    }

    #[test]
    fn a_soak_under_faults_converges_and_leaks_nothing() {
        soak::run();
    }

    #[test]
    fn hosts_come_and_go_and_their_data_stays() {
        let cluster = Cluster::start(2, 1, &["--dual-stack"]);
        hosts::pods_and_services_reach_across_nodes(&cluster);
        hosts::pods_outlast_their_host(&cluster);
        authority::is_replaced_in_stages(&cluster);
        snapshots::bring_the_workloads_back(&cluster);
        hosts::down_removes_what_was_made(&cluster);
        hosts::every_missing_prerequisite_is_named(&cluster);
        hosts::no_full_disk_or_kill_spoils_a_folder(&cluster);
        joining::bad_invitations_are_refused_and_a_good_one_joins(&cluster);
    }
}
