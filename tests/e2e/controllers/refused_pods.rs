//! Workloads whose pods the API server refuses.

use super::support::*;
use crate::harness::*;

#[test]
fn a_webhook_that_is_down_shows_in_a_sets_status_and_stops_no_jobs_deadline() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let webhook = json!({
        "name": "down.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["pods"],
        }],
    });
    let configuration = json!({"metadata": {"name": ns.name}, "webhooks": [webhook]});
    api.post(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        &configuration,
    );
    eventually("the webhook to be called", || {
        let trial = ns
            .kubectl_command()
            .args(["run", "trial", "--image=none", "--dry-run=server"])
            .run();
        trial
            .stderr
            .contains("failed calling webhook")
            .then_some(())
    });

    let pods = json!({
        "template": template("job").spec(json!({"restartPolicy": "Never"})),
        "activeDeadlineSeconds": 1,
    });
    let job = object("Job", "job").with(json!({"apiVersion": "batch/v1", "spec": pods}));
    ns.create([job, unplaced_workload("ReplicaSet", "web", json!({}))]);
    let set = observed(&ns, "replicasets", "web");
    assert!(
        set.condition("ReplicaFailure")["message"]
            .text()
            .contains("failed calling webhook"),
        "{set}"
    );
    let job = api.wait(
        &ns.collection("batch", "jobs"),
        "job",
        "its deadline",
        |job| job.is("Failed"),
    );
    assert_eq!(job.condition("Failed")["reason"], "DeadlineExceeded");
    ns.kubectl(&[
        "delete",
        "replicaset/web",
        &format!("validatingwebhookconfiguration/{}", ns.name),
    ]);
}
