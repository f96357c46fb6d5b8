//! The quorum guard: a pod on each control-plane node, whose disruption budget keeps a drain from
//! costing etcd its quorum.

use super::machine::{Cluster, Machine};
use crate::harness::*;

const GUARDS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=app%3Dquorum-guard";
const BUDGETS: &str = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets";

/// Waits until this many guards are Ready, each on a node of its own, and the budget has counted
/// them.
#[track_caller]
pub fn wait_for_guards(cluster: &Cluster, count: usize) -> Vec<Value> {
    let is_up = |pod: &&Value| pod.is("Ready") && pod["metadata"]["deletionTimestamp"].is_null();
    let guards = cluster.api.history(GUARDS).wait_all("the guards", |all| {
        all.iter().filter(is_up).count() == count
    });
    let knows = |all: &[Value]| all.len() == 1 && all[0]["status"]["currentHealthy"] == count;
    cluster
        .api
        .history_of(BUDGETS, "quorum-guard")
        .wait_all("the budget", knows);
    let guards: Vec<_> = guards.iter().filter(is_up).cloned().collect();
    let nodes: std::collections::BTreeSet<_> = guards
        .iter()
        .map(|pod| pod["spec"]["nodeName"].text())
        .collect();
    assert_eq!(nodes.len(), count);
    guards
}

/// A probe costs the guard no CPU time and no page at all, so no number of them can make it grow.
pub fn a_quorum_guard_costs_almost_nothing(cluster: &Cluster) {
    let guard = wait_for_guards(cluster, 3)
        .into_iter()
        .find(|pod| pod["spec"]["nodeName"] == "node0")
        .unwrap();
    let page = |path| {
        block_on(
            cluster
                .api
                .client
                .get_text(&format!("/api/v1/nodes/node0/proxy/{path}")),
        )
        .unwrap()
    };
    let probes = || {
        let is_own =
            |line: &&str| line.starts_with("prober_probe_total") && line.contains(guard.uid());
        page("metrics/probes")
            .lines()
            .filter(is_own)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let usage = || {
        let summary: Value =
            serde_json::from_str(&page("stats/summary?only_cpu_and_memory=true")).unwrap();
        let own = summary["pods"]
            .items()
            .iter()
            .find(|pod| pod["podRef"]["uid"] == guard.uid())
            .unwrap();
        let figures = [
            &own["cpu"]["usageCoreNanoSeconds"],
            &own["memory"]["pageFaults"],
            &own["memory"]["workingSetBytes"],
        ];
        figures.map(|figure| figure.as_u64().unwrap())
    };
    let after_more = |count: f64| {
        let before = probes();
        eventually("more probes", || (probes() >= before + count).then_some(()));
        usage()
    };
    let [time, faults, _] = after_more(1.0);
    let [later_time, later_faults, bytes] = after_more(if long() { 30.0 } else { 2.0 });
    assert_eq!((time, faults), (later_time, later_faults));
    assert!((1..=3 << 20).contains(&bytes), "{bytes}");
}

fn drain(cluster: &Cluster, machine: &Machine, seconds: u32) -> Outcome {
    cluster
        .kubectl_command()
        .args(["drain", &machine.name, &format!("--timeout={seconds}s")])
        .run()
}

/// Call this while one etcd member is down.
pub fn a_drain_is_refused(cluster: &Cluster, other: &Machine) {
    wait_for_guards(cluster, 2);
    // A drain tries again every five seconds.
    eventually("the drain's refusal", || {
        drain(cluster, other, 4)
            .failure()
            .contains("disruption budget")
            .then_some(())
    });
    assert!(
        wait_for_guards(cluster, 2)
            .iter()
            .any(|guard| guard["spec"]["nodeName"] == other.name)
    );
}

pub fn a_drain_succeeds(cluster: &Cluster, machine: &Machine) {
    wait_for_guards(cluster, 3);
    drain(cluster, machine, 100).success();
    assert!(
        wait_for_guards(cluster, 2)
            .iter()
            .all(|guard| guard["spec"]["nodeName"] != machine.name)
    );
    cluster.kubectl(&["uncordon", &machine.name]);
    wait_for_guards(cluster, 3);
}
