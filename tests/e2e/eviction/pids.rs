//! Process IDs, in a pods' cgroup that may have 200.

use super::node::{TestNode, ThresholdKind, amount_in_message, bound};
use crate::harness::*;

pub const PIDS: (&str, &str) = ("pid.available", "100");

/// The configuration that leaves the pods 200 process IDs.
pub fn reserve_all_but_200(sandbox: &Sandbox) -> Value {
    let most: u64 = sandbox
        .sh("cd /proc/sys/kernel; sort -n pid_max threads-max | head -n 1")
        .parse()
        .unwrap();
    json!({"kubeReserved": {"pid": (most - 200).to_string()}})
}

pub fn a_hard_threshold_frees_pids(node: &TestNode) {
    pids_are_freed(node, ThresholdKind::Hard);
}

pub fn a_soft_threshold_frees_pids(node: &TestNode) {
    pids_are_freed(node, ThresholdKind::Soft);
}

fn pids_are_freed(node: &TestNode, kind: ThresholdKind) {
    let name = kind.name("forks");
    let words = [
        "low on resource: pids. Threshold quantity: 100,",
        "in the pods' cgroup",
        kind.words(),
    ];
    let forks = bound(&name, "for i in `seq 120`; do sleep 99999 & done");
    let pod = node.expect_eviction("PIDPressure", &name, &words, || node.ns.create([forks]));
    assert!(
        amount_in_message(&pod, "available: ") < 100 && amount_in_message(&pod, "was using ") > 80
    );
    node.assert_spared(&[]);
}
