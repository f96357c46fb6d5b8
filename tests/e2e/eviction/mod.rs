//! Eviction, on nodes whose pods' cgroup or file systems are made small. The machine's own are
//! never filled.

mod disk;
mod limits;
pub mod memory;
mod node;
mod pids;
mod reaction;
pub mod thrash;

mod ours {
    use super::node::TestNode;
    use super::*;
    use crate::harness::scenarios;

    scenarios! {
        /// A node whose pods' cgroup has 384 MiB.
        mod memory_is_relieved: TestNode = memory::start_small_node();
        test memory::a_critical_pod_is_spared;
        step memory::add_idle_pods;
        test memory::cache_evicts_no_one_and_a_memory_volume_does needs add_idle_pods;
        test memory::pressure_refuses_pods_and_outlasts_a_restart
            needs cache_evicts_no_one_and_a_memory_volume_does;
        test memory::a_pod_that_fills_memory_is_killed_alone
            needs pressure_refuses_pods_and_outlasts_a_restart;
        test memory::a_soft_threshold_gives_time_unless_a_hard_one_is_met needs add_idle_pods;
        test memory::the_nodes_own_memory_is_a_signal_too needs add_idle_pods;
        long_test thrash::with_psi_harmless_reading_evicts_no_one needs add_idle_pods;
        test thrash::with_psi_the_pod_that_squeezes_the_cache_goes needs add_idle_pods;
        test thrash::without_psi_harmless_reading_evicts_no_one needs add_idle_pods;
        test thrash::without_psi_the_pod_that_squeezes_the_cache_goes needs add_idle_pods;
    }

    scenarios! {
        /// A node with two small file systems and few process IDs.
        mod disk_and_pids_are_relieved: TestNode = disk::start_small_node();
        step disk::use_hard_thresholds;
        test disk::a_hard_threshold_frees_bytes needs use_hard_thresholds;
        test disk::a_pod_over_its_own_limit_goes_alone needs use_hard_thresholds;
        test disk::a_hard_threshold_frees_inodes needs use_hard_thresholds;
        test pids::a_hard_threshold_frees_pids needs use_hard_thresholds;
        step disk::use_soft_thresholds;
        test disk::a_soft_threshold_frees_bytes needs use_soft_thresholds;
        test disk::a_soft_threshold_frees_inodes needs use_soft_thresholds;
        test pids::a_soft_threshold_frees_pids needs use_soft_thresholds;
        step disk::let_the_images_age;
        test limits::a_pods_storage_limits_are_enforced needs let_the_images_age;
        test disk::dead_containers_and_unused_images_go_before_a_pod needs let_the_images_age;
    }
}
