//! Eviction, on nodes whose pods' cgroup or file systems are made small. The machine's own are
//! never filled.

mod disk;
mod limits;
mod memory;
mod node;
mod pids;
mod reaction;
mod thrash;

/// Each test takes one sandbox through several scenarios, since starting one costs more than they
/// do.
mod ours {
    use super::*;
    use crate::harness::*;

    #[test]
    fn memory_is_relieved() {
        let sandbox = Sandbox::builder().start();
        let mut node = node::Node::new(&sandbox, memory::small(&sandbox));
        memory::a_critical_pod_is_spared(&node);
        node.add_bystanders(5);
        memory::cache_evicts_no_one_and_a_memory_volume_does(&node);
        memory::pressure_refuses_pods_and_outlasts_a_restart(&node);
        memory::a_pod_that_fills_memory_is_killed_alone(&node);
        memory::a_soft_threshold_gives_time_unless_a_hard_one_is_met(&node);
        memory::the_nodes_own_memory_is_a_signal_too(&node);
        thrash::is_relieved(&node);
    }

    #[test]
    fn disk_and_pids_are_relieved() {
        let sandbox = Sandbox::builder().start();
        disk::shrink(&sandbox);
        let mut node = node::Node::new(&sandbox, pids::few(&sandbox));
        node.add_bystanders(1);
        for kind in [node::Kind::Hard, node::Kind::Soft] {
            node.configure(kind.thresholds(&[disk::BYTES, disk::INODES, pids::PIDS]));
            disk::bytes_are_freed(&node, kind);
            if kind == node::Kind::Hard {
                disk::a_pod_over_its_own_limit_goes_alone(&node);
            }
            disk::inodes_are_freed(&node, kind);
            pids::are_freed(&node, kind);
        }
        disk::the_dead_and_the_unused_go_before_a_pod(&node, || limits::are_enforced(&node));
    }
}
