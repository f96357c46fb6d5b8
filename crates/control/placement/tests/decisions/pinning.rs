//! Nodes that publish what they can pin.

use plimsoll_placement::preempt;
use serde_json::{Value, json};

use crate::world::{World, node, pod, set};

/// Two NUMA nodes of three CPUs, of which one each is reserved.
fn aligning(version: &str, pods: Value) -> World {
    let machine = json!({"zones": {"0": {"cpus": "0-2"}, "1": {"cpus": "3-5"}}, "cores": ["0", "1", "2", "3", "4", "5"]});
    let policy = json!({"staticCpus": true, "reserved": "0,3", "alignment": "single-numa-node"});
    let ledger = json!({"machine": machine, "policy": policy, "pods": pods}).to_string();
    let node = set(
        node("n", 6),
        "metadata/annotations",
        json!({"plimsoll.io/pinning": ledger}),
    );
    World::new([set(
        node,
        "status/nodeInfo",
        json!({"kubeletVersion": version}),
    )])
}

fn pinned(name: &str, cpus: u32) -> Value {
    let size = json!({"cpu": cpus.to_string(), "memory": "1Mi"});
    set(
        pod(name, cpus),
        "spec/containers",
        json!([{"name": "main", "resources": {"requests": size, "limits": size}}]),
    )
}

const OURS: &str = "v1.34.0+plimsoll.0.1.0";

/// 84869: the scheduler counted CPUs and the node counted NUMA nodes, so replicas failed one after
/// another.
#[test]
fn a_pod_that_fits_no_numa_node_is_not_bound() {
    let refusal = aligning(OURS, json!({}))
        .place(&pinned("wide", 3))
        .err()
        .unwrap();
    assert!(
        refusal.contains("1 node(s) couldn't align the pod to their NUMA nodes"),
        "{refusal}"
    );
    assert_eq!(
        aligning("v1.34.3", json!({})).node_for(&pinned("wide", 3)),
        "n"
    );
}

#[test]
fn pods_count_before_the_node_has_published_them() {
    let mut world = aligning(OURS, json!({}));
    assert_eq!(
        ["first", "second"].map(|name| world.node_for(&pinned(name, 2))),
        ["n", "n"]
    );
    assert!(
        world
            .place(&pinned("third", 1))
            .err()
            .unwrap()
            .contains("exclusive CPUs")
    );
}

#[test]
fn preemption_frees_one_numa_node_and_spares_the_other() {
    let holder = |name, cpu| json!({"name": format!("a/{name}"), "grants": [{"container": "main", "cpus": cpu}]});
    let mut world = aligning(
        OURS,
        json!({"one": holder("low", "1"), "other": holder("lower", "4")}),
    );
    world.put(&set(pinned("low", 1), "spec/priority", json!(2)), "n");
    world.put(&set(pinned("lower", 1), "spec/priority", json!(1)), "n");
    let urgent = set(pinned("urgent", 2), "spec/priority", json!(9));
    assert!(world.place(&urgent).is_err());
    let (_, question) = world.ask(&urgent);
    let plan = preempt(&world.cluster, &question, 0).unwrap();
    assert_eq!(
        Vec::from_iter(plan.victims.iter().map(|victim| &*victim.name)),
        ["lower"]
    );
}
