//! The quorum guard.

use super::machine::{Cluster, Machine};
use crate::harness::*;

const GUARDS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=app%3Dquorum-guard";
const BUDGETS: &str = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets";

/// Waits until this many guards are Ready, each on a node of its own, and the budget knows.
#[track_caller]
pub fn ready(cluster: &Cluster, count: usize) -> Vec<Value> {
    let is_up = |pod: &&Value| pod.is("Ready") && pod["metadata"]["deletionTimestamp"].is_null();
    let guards = cluster.api.history(GUARDS).wait_all("the guards", |all| all.iter().filter(is_up).count() == count);
    let knows = |all: &[Value]| all.len() == 1 && all[0]["status"]["currentHealthy"] == count;
    cluster.api.history_of(BUDGETS, "quorum-guard").wait_all("the budget", knows);
    let guards: Vec<_> = guards.iter().filter(is_up).cloned().collect();
    let nodes: std::collections::BTreeSet<_> = guards.iter().map(|pod| pod["spec"]["nodeName"].text()).collect();
    assert_eq!(nodes.len(), count);
    guards
}

/// At the probe's own pace, 10,000 would take hours. So the test sends that many of the probe's request, from where the
/// agent does.
pub fn costs_almost_nothing(cluster: &Cluster) {
    let guard = ready(cluster, 3).into_iter().find(|pod| pod["spec"]["nodeName"] == "node0").unwrap();
    let probe = &guard["spec"]["containers"][0]["readinessProbe"]["httpGet"];
    let count = if long() { 10_000 } else { 200 };
    let url = format!("http://{}:{}{}?[1-{count}]", probe["host"].text(), probe["port"], probe["path"].text());
    let answers = cluster.machine(0).command(&["curl", "-sZ", "--parallel-max", "4", "--noproxy", "*", &url]).run();
    assert_eq!(answers.success().matches("\"health\"").count(), count);
    let summary = cluster.api.get("/api/v1/nodes/node0/proxy/stats/summary?only_cpu_and_memory=true");
    let shown = summary["pods"].items().iter().find(|pod| pod["podRef"]["uid"] == guard.uid()).unwrap();
    println!("the guard after {count} probes: {}", shown["memory"]);
    assert!((1..=3 << 20).contains(&shown["memory"]["workingSetBytes"].as_u64().unwrap()), "{shown}");
}

fn drain(cluster: &Cluster, machine: &Machine, seconds: u32) -> Outcome {
    cluster.kubectl_command().args(["drain", &machine.name, &format!("--timeout={seconds}s")]).run()
}

/// While one member is down.
pub fn a_drain_is_refused(cluster: &Cluster, other: &Machine) {
    ready(cluster, 2);
    // A drain tries again every five seconds.
    eventually("the drain's refusal", || {
        drain(cluster, other, 4).failure().contains("disruption budget").then_some(())
    });
    assert!(ready(cluster, 2).iter().any(|guard| guard["spec"]["nodeName"] == other.name));
}

pub fn a_drain_succeeds(cluster: &Cluster, machine: &Machine) {
    ready(cluster, 3);
    drain(cluster, machine, 100).success();
    assert!(ready(cluster, 2).iter().all(|guard| guard["spec"]["nodeName"] != machine.name));
    cluster.kubectl(&["uncordon", &machine.name]);
    ready(cluster, 3);
}
