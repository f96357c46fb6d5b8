//! Pods that name a RuntimeClass.

use super::support::*;
use crate::harness::*;

const CLASSES: &str = "/apis/node.k8s.io/v1/runtimeclasses";

/// Runs a pod of a new class with these fields, and returns it.
#[track_caller]
fn pod_of_class(fields: Value) -> Value {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let class = json!({"metadata": {"name": ns.name}, "handler": "alternate"});
    api.post(CLASSES, &class.with(fields));
    let pod = idle_pod("app").spec(json!({"runtimeClassName": ns.name}));
    let [pod] = run_all(&ns, [pod]);
    api.delete(&format!("{CLASSES}/{}", ns.name));
    assert!(pod.is("PodScheduled"));
    assert_eq!(pod["spec"]["nodeName"], NODE);
    pod
}

/// Upstream: Can schedule a pod requesting existing RuntimeClass.
#[test]
fn a_pod_of_a_class_without_overhead_is_scheduled() {
    assert_eq!(pod_of_class(json!({}))["spec"]["overhead"], Value::Null);
}

/// Upstream: RuntimeClass Overhead field must be respected.
#[test]
fn a_pod_is_scheduled_with_the_overhead_of_its_class() {
    let overhead = json!({"cpu": "15m", "memory": "3Mi"});
    let pod = pod_of_class(json!({"overhead": {"podFixed": overhead}}));
    assert_eq!(pod["spec"]["overhead"], overhead);
}
