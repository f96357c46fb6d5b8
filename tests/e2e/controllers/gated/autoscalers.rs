//! An autoscaler's own tolerances, and a `minReplicas` of zero.

use crate::controllers::autoscaling::{add_queue, serve_queue_lengths};
use crate::controllers::support::*;
use crate::harness::*;

fn autoscalers(ns: &Namespace) -> String {
    format!(
        "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
        ns.name
    )
}

/// Creates a ReplicaSet of four pods, and its autoscaler, which scales down without delay.
fn autoscale(ns: &Namespace, name: &str, team: &str, per_pod: &str, spec: Value) {
    let api = &ns.sandbox.api;
    let sets = ns.collection("apps", "replicasets");
    api.post(
        &sets,
        &unplaced_workload("ReplicaSet", name, json!({"replicas": 4})),
    );
    api.wait(&sets, name, "its pods", |it| it["status"]["replicas"] == 4);
    let source = json!({
        "metric": {"name": "queues", "selector": {"matchLabels": {"team": team}}},
        "target": {"type": "AverageValue", "averageValue": per_pod},
    });
    let autoscaler = object("HorizontalPodAutoscaler", name)
        .with(json!({"apiVersion": "autoscaling/v2"}))
        .spec(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name},
            "maxReplicas": 9, "metrics": [{"type": "External", "external": source}],
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
        }));
    api.post(&autoscalers(ns), &autoscaler.spec(spec));
}

fn remove_autoscalers(ns: &Namespace) {
    block_on(ns.sandbox.api.client.delete(&autoscalers(ns), &json!({}))).unwrap();
}

pub fn each_direction_has_its_own_tolerance(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    serve_queue_lengths(ns);
    let history = sandbox.api.history(&autoscalers(ns));
    // Four pods share a total of 25, so each has 6.25.
    for (name, target, direction, tolerance, expected) in [
        ("default-up", "6", "scaleDown", "0.01", 4),
        ("strict-up", "6", "scaleUp", "0.01", 5),
        ("fine-up", "6.245", "scaleUp", "0.0005", 5),
        ("loose-up", "5", "scaleUp", "0.3", 4),
        ("default-down", "10", "scaleUp", "0.5", 3),
        ("loose-down", "10", "scaleDown", "0.5", 4),
    ] {
        let spec = json!({"behavior": {direction: {"tolerance": tolerance}}});
        autoscale(ns, name, "ours", target, spec);
        let decided = history.wait(name, |it| it.name() == name && it.is("ScalingActive"));
        assert_eq!(decided["status"]["desiredReplicas"], expected, "{name}");
    }
    remove_autoscalers(ns);
}

pub fn a_target_is_scaled_to_zero_and_back(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    serve_queue_lengths(ns);
    add_queue(ns, "empty", "idle", "0");
    autoscale(ns, "worker", "idle", "10", json!({"minReplicas": 0}));
    let sets = ns.collection("apps", "replicasets");
    let wait_for = |replicas: u64| {
        sandbox
            .api
            .wait(&sets, "worker", &format!("{replicas} replicas"), |it| {
                it["spec"]["replicas"] == replicas && it["status"]["replicas"] == replicas
            })
    };
    wait_for(0);
    add_queue(ns, "full", "idle", "20");
    wait_for(2);
    remove_autoscalers(ns);
}
