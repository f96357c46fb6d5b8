//! Process IDs, in a pods' cgroup that may have 200.

use super::node::{Kind, Node, bound, figure};
use crate::harness::*;

pub const PIDS: (&str, &str) = ("pid.available", "100");

pub fn few(sandbox: &Sandbox) -> Value {
    let most: u64 = sandbox
        .sh("cd /proc/sys/kernel; sort -n pid_max threads-max | head -n 1")
        .parse()
        .unwrap();
    json!({"kubeReserved": {"pid": (most - 200).to_string()}})
}

pub fn are_freed(node: &Node, kind: Kind) {
    let name = kind.name("forks");
    let words = [
        "low on resource: pids. Threshold quantity: 100,",
        "in the pods' cgroup",
        kind.words(),
    ];
    let forks = bound(&name, "for i in `seq 120`; do sleep 99999 & done");
    let pod = node.relieves("PIDPressure", &name, &words, || node.ns.create([forks]));
    assert!(figure(&pod, "available: ") < 100 && figure(&pod, "was using ") > 80);
    node.spared(&[]);
}
