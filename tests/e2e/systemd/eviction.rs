//! Eviction on cgroup v2, in a pods' cgroup of 384 MiB.

use super::node::GuestNode;
use crate::eviction::memory::hold;
use crate::eviction::thrash::churn;
use crate::harness::*;
use crate::pods::support::{assert_contains, quantity};

/// Runs a bystander and then the pod `greedy`, which alone must be evicted.
fn assert_evicted_alone(node: &GuestNode, bystander: Value, greedy: &str, words: &str) {
    let capacity = quantity(&node.node()["status"]["capacity"]["memory"]).value();
    let huge_pages = quantity(&node.node()["status"]["capacity"]["hugepages-2Mi"]).value();
    let reserved = (capacity - huge_pages - (384 << 20)).to_string();
    node.configure(json!({"kubeReserved": {"memory": reserved}}));
    let [before] = node.run([bystander]);
    node.create(one_shot("greedy", &format!("{greedy} {IDLE}")));
    let evicted = node.wait("greedy", "its end", |pod| pod.phase() == "Failed");
    assert_eq!(evicted["status"]["reason"], "Evicted", "{evicted}");
    assert_contains(evicted["status"]["message"].text(), words);

    node.wait_node("the pressure to end", |node| !node.is("MemoryPressure"));
    let after = node.ns.pod(before.name());
    assert!(after.is("Ready"), "{after}");
    assert_eq!(after.container_id("main"), before.container_id("main"));
    node.configure(json!({}));
}

pub fn a_pod_that_fills_memory_is_evicted_alone(node: &GuestNode) {
    assert_evicted_alone(
        node,
        idle_pod("bystander"),
        &hold(320),
        "low on resource: memory",
    );
}

pub fn without_psi_an_eviction_ends_thrashing(node: &GuestNode) {
    // `$$` is how a manifest spells `$`.
    let script = format!("{}\n{IDLE}", churn(false).replace('$', "$$"));
    let reader = pod("reader", &script).volume("data", json!({"emptyDir": {}}));
    assert_evicted_alone(node, reader, &hold(250), "(PSI) is unavailable");
}
