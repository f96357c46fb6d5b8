//! Autoscalers on external metrics. A custom resource stands in for the metrics' server, since its
//! list has the same form.

use super::support::*;
use crate::harness::*;

const GROUP: &str = "external.metrics.k8s.io";

/// The team `ours` has queues of 25 in all.
pub fn serve_queue_lengths(ns: &Namespace) {
    let name = format!("queues.{GROUP}");
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let definition = object("CustomResourceDefinition", &name)
        .with(json!({"apiVersion": "apiextensions.k8s.io/v1"}))
        .metadata(json!({"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}))
        .spec(json!({
            "group": GROUP, "scope": "Namespaced", "names": {"kind": "Queue", "plural": "queues"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        }));
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    if ns
        .sandbox
        .api
        .find(&format!("{definitions}/{name}"))
        .is_none()
    {
        ns.sandbox.api.post(definitions, &definition);
    }
    ns.sandbox
        .api
        .wait(definitions, &name, "the kind to be served", |it| {
            it.is("Established")
        });
    eventually("the list of queues", || ns.sandbox.api.find(&queues(ns)));
    add_queue(ns, "a", "ours", "10");
    add_queue(ns, "b", "ours", "15");
    add_queue(ns, "c", "theirs", "1k");
}

fn queues(ns: &Namespace) -> String {
    format!("/apis/{GROUP}/v1beta1/namespaces/{}/queues", ns.name)
}

pub fn add_queue(ns: &Namespace, name: &str, team: &str, length: &str) {
    let queue = object("Queue", name)
        .metadata(json!({"labels": {"team": team}}))
        .with(json!({"apiVersion": format!("{GROUP}/v1beta1"), "value": length}));
    ns.sandbox.api.post(&queues(ns), &queue);
}

#[test]
fn an_autoscaler_follows_an_external_metric_unless_another_has_its_pods() {
    let ns = Namespace::shared();
    serve_queue_lengths(&ns);
    let scaler = |name: &str| {
        let metric = json!({"name": "queues", "selector": {"matchLabels": {"team": "ours"}}});
        let source =
            json!({"metric": metric, "target": {"type": "AverageValue", "averageValue": "10"}});
        object("HorizontalPodAutoscaler", name)
            .with(json!({"apiVersion": "autoscaling/v2"}))
            .spec(json!({
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "worker"},
                "maxReplicas": 9, "metrics": [{"type": "External", "external": source}],
            }))
    };
    ns.create([
        workload("Deployment", "worker", unplaced()),
        scaler("first"),
    ]);
    ns.event(
        "first",
        "SuccessfulRescale",
        "New size: 3; reason: external metric queues above target",
    );
    ns.pods().wait_all("three pods", |pods| pods.len() == 3);
    ns.create([scaler("second")]);
    ns.event("second", "AmbiguousSelector", "first");
    ns.kubectl(&["delete", "hpa", "--all"]);
}

#[test]
fn an_autoscaler_without_an_adapter_names_its_metric_and_the_missing_api() {
    let ns = Namespace::shared();
    let target = json!({"type": "AverageValue", "averageValue": "10"});
    let metric = json!({"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": target}});
    let scaler = object("HorizontalPodAutoscaler", "scaler")
        .with(json!({"apiVersion": "autoscaling/v2"}))
        .spec(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "worker"},
            "maxReplicas": 9, "metrics": [metric],
        }));
    ns.create([workload("Deployment", "worker", unplaced()), scaler]);
    let cause = "rps: no adapter or server is registered for custom.metrics.k8s.io";
    ns.event("scaler", "FailedGetPodsMetric", cause);
    ns.kubectl(&["delete", "hpa", "--all"]);
}
