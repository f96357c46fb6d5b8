//! Preemption. There is no agent, so a victim stays Terminating until the test removes it.

use super::cluster::*;
use crate::harness::*;

fn urgent(cluster: &SchedulerCluster, name: &str, cpu: &str) -> Value {
    cluster.api.post(
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        &json!({"metadata": {"name": name}, "value": 1000}),
    );
    sized(name, cpu).spec(json!({"priorityClassName": name}))
}

fn is_deleted(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn preemption_takes_the_least_and_heeds_budgets(cluster: &SchedulerCluster) {
    let ns = &cluster.ns;
    let budget = json!({
        "metadata": {"name": "all"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}},
    });
    cluster.api.post(
        &format!(
            "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
            ns.name
        ),
        &budget,
    );
    cluster.add_nodes([node("a", "2"), node("b", "3")]);
    for (name, cpu, node) in [
        ("guarded", "2", "a"),
        ("small-1", "1", "b"),
        ("small-2", "1", "b"),
        ("small-3", "1", "b"),
    ] {
        cluster.add(
            sized(name, cpu).spec(json!({"nodeName": node, "terminationGracePeriodSeconds": 600})),
        );
    }
    let uid = cluster.add(urgent(cluster, "vip", "2")).uid().to_owned();
    ns.wait("vip", "its nomination", |pod| {
        pod["status"]["nominatedNodeName"] == "b"
    });
    let pods = ns.pods().wait_all("two victims", |pods| {
        pods.iter().filter(|pod| is_deleted(pod)).count() == 2
    });
    let victims: Vec<_> = pods.iter().filter(|pod| is_deleted(pod)).collect();
    for victim in &victims {
        assert_eq!(
            (
                node_of(victim),
                victim.condition("DisruptionTarget")["reason"].text()
            ),
            ("b", "PreemptionByScheduler")
        );
        ns.event(
            victim.name(),
            "Preempted",
            &format!("Preempted by pod {uid} on node b"),
        );
    }
    cluster.remove(&ns.path(&format!("pods/{}", victims[0].name())));
    cluster.add(sized("opportunist", "1"));
    cluster.wait_for_message("opportunist", "2 Insufficient cpu");
    cluster.remove(&ns.path(&format!("pods/{}", victims[1].name())));
    assert_eq!(cluster.bound("vip"), "b");
    assert!(!cluster.api.list(&ns.path("pods")).iter().any(is_deleted));
}

/// See kubernetes/kubernetes#95752.
pub fn a_stuck_victim_ends_the_nomination(cluster: &SchedulerCluster) {
    let ns = &cluster.ns;
    cluster.add_nodes([node("a", "2"), node("b", "2")]);
    for (name, cpu, node, grace) in [
        ("stuck", "2", "a", 1),
        ("prompt-1", "1", "b", 600),
        ("prompt-2", "1", "b", 600),
    ] {
        cluster.add(
            sized(name, cpu)
                .spec(json!({"nodeName": node, "terminationGracePeriodSeconds": grace})),
        );
    }
    let history = ns.history("impatient");
    cluster.add(urgent(cluster, "impatient", "2"));
    for node in ["a", "b"] {
        history.wait("a nomination", |pod| {
            pod["status"]["nominatedNodeName"] == node
        });
    }
    for victim in ["prompt-1", "prompt-2"] {
        ns.wait(victim, "its deletion", is_deleted);
        cluster.remove(&ns.path(&format!("pods/{victim}")));
    }
    assert_eq!(cluster.bound("impatient"), "b");
    assert!(is_deleted(&ns.pod("stuck")));
}
