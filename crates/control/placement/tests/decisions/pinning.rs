//! Scheduling onto nodes that publish their exclusive CPUs.

use plimsoll_placement::preempt;
use serde_json::{Value, json};

use crate::fixtures::{TestCluster, node, pod, set};

/// The one node has two NUMA nodes of three CPUs, and one CPU of each is reserved. `pods` are its
/// published allocations.
fn cluster_with_numa_node(version: &str, pods: Value) -> TestCluster {
    let machine = json!({
        "zones": {"0": {"cpus": "0-2"}, "1": {"cpus": "3-5"}},
        "cores": ["0", "1", "2", "3", "4", "5"],
    });
    let policy = json!({"staticCpus": true, "reserved": "0,3", "alignment": "single-numa-node"});
    let allocations = json!({"machine": machine, "policy": policy, "pods": pods}).to_string();
    let node = set(
        node("n", 6),
        "metadata/annotations",
        json!({"plimsoll.io/pinning": allocations}),
    );
    TestCluster::new([set(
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

const PLIMSOLL_VERSION: &str = "v1.34.0+plimsoll.0.1.0";

/// In kubernetes/kubernetes#84869, the scheduler counted CPUs and the node counted NUMA nodes, so
/// replicas failed one after another.
#[test]
fn a_pod_that_fits_no_numa_node_is_not_bound() {
    let message = cluster_with_numa_node(PLIMSOLL_VERSION, json!({}))
        .place(&pinned("wide", 3))
        .err()
        .unwrap();
    assert!(
        message.contains("1 node(s) couldn't align the pod to their NUMA nodes"),
        "{message}"
    );
    assert_eq!(
        cluster_with_numa_node("v1.34.3", json!({})).node_for(&pinned("wide", 3)),
        "n"
    );
}

#[test]
fn pods_count_before_the_node_has_published_them() {
    let mut cluster = cluster_with_numa_node(PLIMSOLL_VERSION, json!({}));
    assert_eq!(
        ["first", "second"].map(|name| cluster.node_for(&pinned(name, 2))),
        ["n", "n"]
    );
    assert!(
        cluster
            .place(&pinned("third", 1))
            .err()
            .unwrap()
            .contains("exclusive CPUs")
    );
}

#[test]
fn preemption_frees_one_numa_node_and_spares_the_other() {
    let pod_allocation = |name, cpu| {
        let container = json!({"container": "main", "cpus": cpu});
        json!({"name": format!("a/{name}"), "grants": [container]})
    };
    let mut cluster = cluster_with_numa_node(
        PLIMSOLL_VERSION,
        json!({"one": pod_allocation("low", "1"), "other": pod_allocation("lower", "4")}),
    );
    cluster.put(&set(pinned("low", 1), "spec/priority", json!(2)), "n");
    cluster.put(&set(pinned("lower", 1), "spec/priority", json!(1)), "n");
    let urgent = set(pinned("urgent", 2), "spec/priority", json!(9));
    assert!(cluster.place(&urgent).is_err());
    let (_, class) = cluster.decode_pending(&urgent);
    let plan = preempt(&cluster.cache, &class, 0).unwrap();
    assert_eq!(
        Vec::from_iter(plan.victims.iter().map(|victim| &*victim.name)),
        ["lower"]
    );
}
