//! Memory thresholds, in a pods' cgroup of 384 MiB. The sandbox's hard threshold of 100 MiB lets
//! pods hold 284.

use super::{
    node::{TestNode, ThresholdKind, amount_in_message, bound},
    reaction,
};
use crate::harness::*;
use crate::pods::support::quantity;

const LOW: &str = "The node was low on resource: memory. Threshold quantity: 100Mi, available: ";
const MIB: i64 = 1 << 20;

pub fn start_small_node() -> TestNode {
    let sandbox = Sandbox::builder().start();
    let capacity = quantity(&sandbox.node()["status"]["capacity"]["memory"]);
    let reserved = (capacity.value() - 384 * MIB).to_string();
    TestNode::new(sandbox, json!({"kubeReserved": {"memory": reserved}}))
}

pub fn add_idle_pods(node: &mut TestNode) {
    node.add_bystanders(5);
}

/// A script that takes this much anonymous memory as fast as it can, and keeps it in a buffer that
/// is never read.
pub fn hold(mebibytes: u32) -> String {
    format!(
        "dd if=/dev/zero bs={mebibytes}M count=1 | {{ head -c 1 >/dev/null; touch /tmp/held; \
         sleep 99999; }} &"
    )
}

/// A pod that ignores SIGTERM, and whose grace period is longer than the test's deadline.
fn stubborn(name: &str, script: &str) -> Value {
    let script = format!("trap 'touch /tmp/told' TERM; {script}\nwhile :; do sleep 0.1; done");
    bound(name, &script).spec(json!({"terminationGracePeriodSeconds": 600}))
}

pub fn cache_evicts_no_one_and_a_memory_volume_does(node: &TestNode) {
    let ns = &node.ns;
    let history = node.history();
    let script = "dd if=/dev/zero of=/data/file bs=1M count=300 conv=fsync; cat /data/file \
                  /data/file /data/file | wc -c";
    let reader = ns.run(bound("reader", "").volume("data", json!({"emptyDir": {}})));
    assert_eq!(ns.exec("reader", script), (900 * MIB).to_string());
    let usage = "cat /sys/fs/cgroup/memory.current 2>/dev/null || cat \
                 /sys/fs/cgroup/memory/memory.usage_in_bytes";
    // The kernel may drop clean cache at any time, and then the file is read once more.
    eventually("the cache to be past the threshold", || {
        let charged: i64 = ns
            .exec("reader", &format!("cat /data/file >/dev/null; {usage}"))
            .parse()
            .unwrap();
        (charged > 290 * MIB).then_some(())
    });
    // After a restart the agent is sure to have checked the thresholds. If it had set the
    // condition, that would now last for an hour.
    node.configure(json!({"evictionPressureTransitionPeriod": "1h"}));
    ns.run(bound("writer", "").volume(
        "data",
        json!({"emptyDir": {"medium": "Memory", "sizeLimit": "310Mi"}}),
    ));
    assert!(
        history
            .versions()
            .iter()
            .all(|node| !node.is("MemoryPressure"))
    );

    let fill = || drop(ns.try_exec("writer", "dd if=/dev/zero of=/data/file bs=1M count=300"));
    let pod = node.expect_eviction(
        "MemoryPressure",
        "writer",
        &[LOW, "allocatableMemory.available (hard threshold)"],
        fill,
    );
    assert!(
        amount_in_message(&pod, "available: ") < 100 * MIB
            && amount_in_message(&pod, "was using ") > 250 * MIB
    );
    ns.event("writer", "Evicted", LOW);
    assert_eq!(ns.pod("reader")["status"], reader["status"]);
}

/// This starts under the memory pressure that the scenario before it leaves.
pub fn pressure_refuses_pods_and_outlasts_a_restart(node: &TestNode) {
    let ns = &node.ns;
    let history = node.history();
    let since = ns.sandbox.node().condition("MemoryPressure")["lastTransitionTime"].clone();
    node.configure(json!({"evictionPressureTransitionPeriod": "1h", "maxPods": 99}));
    history.wait("the new agent's status", |node| {
        node["status"]["capacity"]["pods"] == "99"
    });
    ns.create([bound("refused", "")]);
    node.wait_for_eviction(
        "refused",
        &["Pod was rejected: The node had condition: [MemoryPressure]"],
    );
    ns.run(bound("taken", "").main(json!({"resources": {"requests": {"memory": "8Mi"}}})));
    for version in history.versions() {
        assert!(
            version.is("MemoryPressure")
                && version.condition("MemoryPressure")["lastTransitionTime"] == since
        );
    }
    node.configure(json!({}));
    node.assert_spared(&[&ns.pod("reader"), &ns.pod("taken")]);
}

/// At first the reader's cache is still there, so usage hardly moves while the working set grows.
pub fn a_pod_that_fills_memory_is_killed_alone(node: &TestNode) {
    let others = [&node.ns.pod("reader"), &node.ns.pod("taken")];
    for round in 0..if long() { 10 } else { 1 } {
        let name = format!("hog-{round}");
        let fill = || {
            node.expect_eviction("MemoryPressure", &name, &[LOW], || {
                node.ns.create([stubborn(&name, &hold(320))])
            })
        };
        // The mark is a little short of the threshold, since the pods hold some other memory too.
        let (pod, took) = reaction::time_above(node.ns.sandbox, 280 * MIB, fill);
        println!("{name} was past the threshold for {took:?}");
        assert_eq!(
            pod.container("main")["state"]["terminated"]["exitCode"],
            137
        );
        node.assert_spared(&others);
    }
    node.ns.kubectl(&["delete", "pod", "reader", "taken"]);
}

/// The critical pod is the only one above its request, which would otherwise rank it first. Idle
/// pods would rank before the modest one too, so this runs before the node has any.
pub fn a_critical_pod_is_spared(node: &TestNode) {
    let ns = &node.ns;
    let critical = ns.run(
        bound("critical", &hold(200)).spec(json!({"priorityClassName": "system-node-critical"})),
    );
    ns.until("critical", "test -e /tmp/held");
    let modest =
        bound("modest", &hold(110)).main(json!({"resources": {"requests": {"memory": "150Mi"}}}));
    node.expect_eviction(
        "MemoryPressure",
        "modest",
        &[LOW, "request is 150Mi"],
        || ns.create([modest]),
    );
    node.assert_spared(&[&critical]);
    ns.delete("critical");
}

pub fn a_soft_threshold_gives_time_unless_a_hard_one_is_met(node: &TestNode) {
    let ns = &node.ns;
    let soft = ThresholdKind::Soft.thresholds(&[("allocatableMemory.available", "250Mi")]);
    node.configure(soft.with(json!({"evictionMaxPodGracePeriod": 600})));
    let words = ["Threshold quantity: 250Mi", ThresholdKind::Soft.words()];
    let polite = bound("polite", &hold(150)).spec(json!({"terminationGracePeriodSeconds": 600}));
    let pod = node.expect_eviction("MemoryPressure", "polite", &words, || ns.create([polite]));
    assert_eq!(pod.container("main")["state"]["terminated"]["exitCode"], 0);

    let script = format!(
        "{} until [ -e /tmp/told ]; do sleep 0.1; done; {}",
        hold(150),
        hold(170)
    );
    let pod = node.expect_eviction("MemoryPressure", "greedy", &words, || {
        ns.create([stubborn("greedy", &script)])
    });
    assert_eq!(
        pod.container("main")["state"]["terminated"]["exitCode"],
        137
    );
    node.assert_spared(&[]);
    node.configure(json!({}));
}

/// The sandbox's own cgroup gets a limit, so that other tests' memory doesn't count. The threshold
/// is soft, since a hard one would apply to the pods' cgroup too.
pub fn the_nodes_own_memory_is_a_signal_too(node: &TestNode) {
    let sandbox = node.ns.sandbox;
    node.configure(ThresholdKind::Soft.thresholds(&[("memory.available", "600Mi")]));
    let summary = sandbox.api.get(&format!(
        "/api/v1/nodes/{NODE}/proxy/stats/summary?only_cpu_and_memory=true"
    ));
    let used = summary["node"]["memory"]["workingSetBytes"]
        .as_i64()
        .unwrap();
    let files = ["memory.max", "memory/memory.limit_in_bytes"]
        .map(|file| sandbox.path(&format!("/sys/fs/cgroup/{file}")));
    let limit = files.iter().find(|file| file.exists()).unwrap();
    let before = std::fs::read(limit).unwrap();
    std::fs::write(limit, (used + 720 * MIB).to_string()).unwrap();
    let words = [
        "Threshold quantity: 600Mi",
        "Signal: memory.available (soft",
    ];
    node.expect_eviction("MemoryPressure", "large", &words, || {
        node.ns.create([bound("large", &hold(240))])
    });
    node.assert_spared(&[]);
    std::fs::write(limit, before).unwrap();
    node.configure(json!({}));
}
