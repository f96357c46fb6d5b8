//! Tests that count, add or fill nodes, in a cluster of two.

use super::support::*;
use crate::harness::*;

const NODES: &str = "/api/v1/nodes";

/// Upstream: Conformance tests minimum number of nodes.
pub fn both_nodes_are_untainted_and_take_pods(sandbox: &Sandbox) {
    let is_open = |node: &Value| node.is("Ready") && node["spec"]["taints"].is_null();
    let history = sandbox.api.history(NODES);
    history.wait_all("two open nodes", |nodes| {
        nodes.len() == 2 && nodes.iter().all(is_open)
    });
    let on = |node| idle_pod(node).spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}));
    for pod in run_all(&sandbox.namespace(), ["node0", "node1"].map(on)) {
        assert_eq!(pod["spec"]["nodeName"], pod.name());
    }
}

/// Upstream: Verify the DisruptionTarget condition is added to the preempted pod
pub fn a_preempted_pod_says_that_it_was_disrupted(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let api = &sandbox.api;
    let seat = json!({"example.com/seat": "1"});
    let capacity = json!({"status": {"capacity": seat}});
    api.merge(&format!("{NODES}/node1/status"), capacity);
    api.wait(NODES, "node1", "the seat", |node| {
        node["status"]["allocatable"]["example.com/seat"] == "1"
    });
    let [low, high] = [("low", 1), ("high", 1000)].map(|(name, value)| {
        let class = json!({"metadata": {"name": name}, "value": value});
        api.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class);
        idle_pod(name)
            .spec(json!({"priorityClassName": name}))
            .main(json!({"resources": {"limits": seat}}))
    });
    run_all(
        &ns,
        [low.metadata(json!({"finalizers": ["example.com/hold"]}))],
    );
    api.post(&ns.path("pods"), &high);

    // The condition must outlast the node's last report on the pod.
    let victim = ns.ended("low");
    assert!(is_being_deleted(&victim) && victim.is("DisruptionTarget"));
    let reason = &victim.condition("DisruptionTarget")["reason"];
    assert_eq!(reason, "PreemptionByScheduler");
    let release = json!({"metadata": {"finalizers": null}});
    api.merge(&ns.path("pods/low"), release);
    ns.gone("low");
    assert_eq!(ns.ready("high")["spec"]["nodeName"], "node1");
}

/// Upstream: Node, resource lifecycle
pub fn a_node_without_a_machine_is_made_changed_and_deleted(sandbox: &Sandbox) {
    let api = &sandbox.api;
    let path = format!("{NODES}/extra");
    let node = object("Node", "extra").spec(json!({"unschedulable": true}));
    api.post(NODES, &node);
    assert_eq!(api.get(&path).name(), "extra");
    api.wait(NODES, "extra", "its range of addresses", |node| {
        node["spec"]["podCIDR"].is_string()
    });

    api.patch(&path, &label("changed", "patched"));
    let found = api.list(&selecting(NODES, "changed", "patched"));
    assert_eq!(names(&found), ["extra"]);
    api.update(&path, |node| node.with(label("changed", "updated")));
    assert_eq!(api.get(&path)["metadata"]["labels"]["changed"], "updated");
    api.delete(&path);
    api.gone(NODES, "extra");
}
