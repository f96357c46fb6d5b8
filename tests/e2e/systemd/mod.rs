//! Nodes with systemd and cgroup v2. Each is a Debian machine that QEMU emulates, so these tests
//! need neither on the machine that runs them.

mod disk;
mod eviction;
mod guest;
mod limits;
mod node;
mod power;
mod profile;

mod ours {
    use super::guest::Hardware::{Large, Small};
    use super::node::{GuestNode, Setup};
    use super::power::Alone;
    use super::*;
    use crate::harness::scenarios;

    scenarios! {
        /// A worker that `plimsoll up` runs.
        mod under_the_shipped_unit: GuestNode = GuestNode::start(Setup::Host, Small, "");
        test limits::a_pod_keeps_its_limits_through_a_resize_a_reload_and_a_restart;
        long_test limits::each_class_of_pod_gets_its_limits;
        long_test limits::a_resize_restarts_nothing_and_outlasts_systemds_reloads;
        long_test limits::a_container_that_the_kernel_kills_shows_oom_killed;
        long_test limits::only_what_the_kernel_cannot_take_back_counts_as_memory;
        long_test eviction::a_pod_that_fills_memory_is_evicted_alone;
        long_test limits::huge_pages_are_mounted_and_limited;
        long_test power::a_shutdown_waits_for_ordinary_pods_and_then_critical_ones;
    }

    scenarios! {
        /// The agent in kubelet's place, on a kernel without pressure stall information.
        mod with_the_cgroupfs_driver: GuestNode = GuestNode::start(Setup::DropIn("cgroupfs"), Small, "psi=0");
        long_test limits::each_class_of_pod_gets_its_limits;
        long_test limits::a_resize_restarts_nothing_and_outlasts_systemds_reloads;
        long_test limits::a_frozen_or_killed_agent_is_restarted_and_changes_nothing;
        long_test eviction::a_pod_that_fills_memory_is_evicted_alone;
        long_test eviction::without_psi_an_eviction_ends_thrashing;
    }

    scenarios! {
        /// The agent in kubelet's place, on 24 CPUs.
        mod with_the_systemd_driver: GuestNode = GuestNode::start(Setup::DropIn("systemd"), Large, "");
        long_test limits::a_frozen_or_killed_agent_is_restarted_and_changes_nothing;
        long_test profile::a_profile_outlasts_a_reboot_and_ten_restarts_and_can_be_removed;
    }

    scenarios! {
        /// A machine that runs the control plane too.
        mod on_one_machine: Alone = Alone::start();
        long_test power::a_sandbox_runs_a_pod_and_leaves_no_cgroup_or_unit;
        long_test power::a_cluster_under_the_shipped_unit_comes_back_after_a_reboot;
    }
}
