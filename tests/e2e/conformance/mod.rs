//! Our own tests for those of Kubernetes' conformance tests that are newer than the suite which
//! `scripts/conformance` runs. Each is written from the published description of one, whose name
//! follows `Upstream:` in its comment, and passes on upstream's programs too.

mod containers;
mod cron_jobs;
mod daemon_sets;
mod disruption;
mod endpoints;
mod jobs;
mod manual;
mod namespaces;
mod network;
mod nodes;
mod operations;
mod pod_status;
mod probes;
mod quota;
mod resize;
mod runtime_classes;
mod support;
mod tokens;
mod volumes;
mod workloads;

use crate::harness::{Sandbox, scenarios};

scenarios! {
    /// These need two nodes, or change what all namespaces share.
    mod on_two_nodes: Sandbox = Sandbox::builder().arg("--nodes=2").start();
    test nodes::both_nodes_are_untainted_and_take_pods;
    test daemon_sets::daemon_sets_are_listed_and_deleted_by_label;
    test daemon_sets::a_daemon_set_keeps_what_is_written_to_its_status;
    test daemon_sets::a_daemon_set_counts_on_from_a_revision_that_was_made_by_hand;
    test nodes::a_preempted_pod_says_that_it_was_disrupted;
    test nodes::a_node_without_a_machine_is_made_changed_and_deleted;
    test operations::a_service_range_takes_each_verb_and_becomes_ready;
}
