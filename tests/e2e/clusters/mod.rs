//! Clusters as `plimsoll up` and `plimsoll join` set them up on real machines. Each machine is a
//! node of a sandbox, and runs the real command.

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
pub mod machine;
mod membership;
mod purge;
mod renewal;
mod snapshots;
mod soak;
mod upgrades;
mod writes;

mod ours {
    use super::keys::{encryption, forgery, recovery, service_accounts};
    use super::machine::Cluster;
    use super::upgrades::{kubernetes, platform};
    use super::*;
    use crate::harness::scenarios;

    scenarios! {
        /// Three control-plane nodes and a worker, which begin on the previous Kubernetes.
        mod three_control_planes_outlast_any_one: Cluster = kubernetes::start_on_the_previous_minor();
        long_test platform::three_members_move_on_one_at_a_time;
        test kubernetes::an_upgrade_fails_no_request_and_restarts_no_container;
        test guard::a_quorum_guard_costs_almost_nothing;
        step availability::delete_the_first_nodes_record needs an_upgrade_fails_no_request_and_restarts_no_container;
        test availability::no_fault_loses_a_write_or_stops_the_load
            needs delete_the_first_nodes_record;
        long_test availability::new_leaders_work_within_25_seconds_of_any_fault
            needs delete_the_first_nodes_record;
        long_test availability::a_server_that_stalls_again_keeps_its_connections_for_a_while;
        long_test authority::the_authority_is_replaced_in_stages;
        long_test membership::a_member_that_lost_its_disk_enters_anew;
        test membership::control_planes_leave needs delete_the_first_nodes_record;
    }

    scenarios! {
        /// A control-plane node and a worker, whose certificates last a minute.
        mod certificates_renew_and_a_cluster_outlives_them: Cluster =
            Cluster::start(2, 1, &["--cert-lifetime=60s"]);
        test renewal::renewals_restart_nothing_and_fail_no_request;
        test expiry::a_cluster_that_was_off_comes_back;
        test expiry::a_worker_is_held_to_its_node;
    }

    scenarios! {
        /// A control-plane node and a worker, which begin on earlier programs. They are then purged,
        /// and form a new cluster.
        mod a_new_cluster_is_safe_by_default: Cluster =
            Cluster::start_on(2, 1, &[], platform::earlier_programs());
        test platform::etcd_and_containerd_move_on_and_pods_keep_running;
        test kubernetes::a_patch_is_fetched_and_undone_if_it_fails
            needs etcd_and_containerd_move_on_and_pods_keep_running;
        test defaults::a_sandbox_keeps_none_of_the_disk_back;
        test defaults::a_sandbox_admits_privileged_pods;
        test balancer::strangers_hold_a_bounded_number_of_connections;
        test encryption::one_command_replaces_the_key;
        test purge::a_purge_asks_before_it_deletes_volumes
            needs etcd_and_containerd_move_on_and_pods_keep_running;
        test defaults::a_new_cluster_enforces_the_baseline_on_each_server
            needs a_purge_asks_before_it_deletes_volumes;
        test defaults::a_restore_keeps_pod_security_beside_the_users_own_files
            needs a_new_cluster_enforces_the_baseline_on_each_server;
        test defaults::a_cluster_without_a_pod_security_setting_only_warns
            needs a_restore_keeps_pod_security_beside_the_users_own_files;
    }

    scenarios! {
        /// Two control-plane nodes, or three in the long form, whose etcd has a small quota.
        mod a_full_etcd_heals: Cluster = full_etcd::start_with_a_small_quota();
        test full_etcd::old_history_goes_before_the_quota_is_reached;
        test full_etcd::a_burst_of_history_is_cleared;
        test full_etcd::live_objects_are_named_as_the_cause_and_can_be_deleted
            needs old_history_goes_before_the_quota_is_reached;
        test full_etcd::a_restore_with_an_alarm_and_no_room_starts
            needs live_objects_are_named_as_the_cause_and_can_be_deleted;
    }

    scenarios! {
        /// Two control-plane nodes and a worker.
        mod keys_stay_with_the_control_plane_and_can_be_replaced: Cluster =
            Cluster::start(3, 2, &[]);
        test forgery::no_config_map_makes_a_token;
        test forgery::no_config_map_adds_an_authority;
        test forgery::no_config_map_widens_a_workers_certificate;
        test forgery::only_a_control_plane_gets_the_keys;
        test encryption::a_new_cluster_encrypts_from_the_start;
        test encryption::a_cluster_of_format_1_migrates_once_all_are_upgraded
            needs a_new_cluster_encrypts_from_the_start;
        long_test service_accounts::a_worker_with_a_certificate_from_upstreams_signer_renews;
        test service_accounts::no_token_ends_until_its_key_is_retired;
        long_test encryption::the_key_is_replaced_through_a_crash_in_each_stage;
        long_test recovery::the_last_copy_of_a_key_stays_and_a_lost_one_is_fetched
            needs the_key_is_replaced_through_a_crash_in_each_stage;
        step recovery::turn_the_second_control_plane_off;
        long_test recovery::a_snapshot_from_the_middle_of_a_change_opens_whole
            needs a_cluster_of_format_1_migrates_once_all_are_upgraded,
                the_key_is_replaced_through_a_crash_in_each_stage,
                turn_the_second_control_plane_off;
        test recovery::a_snapshot_of_format_1_opens_whole_and_is_encrypted
            needs a_cluster_of_format_1_migrates_once_all_are_upgraded,
                no_token_ends_until_its_key_is_retired,
                turn_the_second_control_plane_off;
    }

    #[test]
    fn a_soak_under_faults_converges_and_leaks_nothing() {
        soak::run();
    }

    scenarios! {
        /// A control-plane node and a worker, with IPv4 and IPv6.
        mod hosts_come_and_go_and_their_data_stays: Cluster =
            Cluster::start(2, 1, &["--dual-stack"]);
        test hosts::pods_and_services_reach_across_nodes;
        test hosts::pods_outlast_their_host;
        test authority::the_authority_is_replaced_in_stages;
        test snapshots::a_snapshot_brings_the_workloads_back;
        test hosts::down_removes_what_was_made;
        test hosts::every_missing_prerequisite_is_named needs down_removes_what_was_made;
        test hosts::no_full_disk_or_kill_spoils_a_folder needs down_removes_what_was_made;
        test joining::bad_invitations_are_refused_and_a_good_one_joins
            needs down_removes_what_was_made;
    }
}
