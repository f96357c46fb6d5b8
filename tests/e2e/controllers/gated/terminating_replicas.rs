//! `status.terminatingReplicas` of ReplicaSets and Deployments.

use super::runs_upstream;
use crate::controllers::support::*;
use crate::harness::*;

/// Waits until all ReplicaSets and Deployments in the namespace have this count.
#[track_caller]
fn wait_for_count(ns: &Namespace, count: u64) {
    for plural in ["replicasets", "deployments"] {
        let has_count = |it: &Value| it["status"]["terminatingReplicas"] == count;
        let objects = ns.sandbox.api.history(&ns.collection("apps", plural));
        objects.wait_all(&format!("{count} terminating replicas"), |all| {
            !all.is_empty() && all.iter().all(has_count)
        });
    }
}

fn scale(ns: &Namespace, deployment: &str, replicas: u64) {
    let path = format!("{}/{deployment}", ns.collection("apps", "deployments"));
    let spec = json!({"spec": {"replicas": replicas}});
    ns.sandbox.api.patch(&path, &spec);
}

pub fn a_deployment_counts_its_pods_until_they_have_stopped(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let web = unplaced_workload(
        "Deployment",
        "web",
        json!({"replicas": 3, "template": held}),
    );
    api.post(&ns.collection("apps", "deployments"), &web);
    let pods = ns.pods();
    pods.wait_all("three pods", |all| all.len() == 3);
    wait_for_count(ns, 0);

    scale(ns, "web", 1);
    wait_for_count(ns, 2);
    let mut leaving = api.list(&ns.path("pods"));
    leaving.retain(|pod| !is_alive(pod));
    set_status(ns, leaving[0].name(), json!({"phase": "Succeeded"}));
    wait_for_count(ns, 1);
    let path = ns.path(&format!("pods/{}", leaving[1].name()));
    api.patch(&path, &json!({"metadata": {"finalizers": null}}));
    wait_for_count(ns, 0);

    // This kind lacks the field, so strict validation would refuse a status with it.
    let controllers = ns.path("replicationcontrollers");
    let old = object("ReplicationController", "old").spec(json!({"template": template("old")}));
    api.post(&controllers, &old.spec(unplaced()));
    api.wait(&controllers, "old", "its status", |it| {
        it["status"]["replicas"] == 1
    });
}

/// kube-controller-manager is restarted too, since its gate must agree with the API server's.
fn set_gate(sandbox: &Sandbox, is_on: bool) {
    let flag = format!("--feature-gates=DeploymentReplicaSetTerminatingReplicas={is_on}");
    sandbox.kill("apiserver");
    let mut start = sandbox.control("start-part");
    start
        .args(["apiserver", &format!("--arg={flag}")])
        .run()
        .success();
    if runs_upstream(sandbox) {
        restart_same_controllers(sandbox, &[&flag]);
    }
}

/// How many writes of a kind's status the API server has accepted, even if they changed nothing.
fn status_writes(sandbox: &Sandbox, plural: &str) -> u64 {
    let resource = format!("resource=\"{plural}\"");
    let labels = ["code=\"200\"", &resource, "subresource=\"status\""];
    let page = sandbox.kubectl(&["get", "--raw", "/metrics"]);
    let series = page.lines().filter(|line| {
        line.starts_with("apiserver_request_total{") && labels.iter().all(|it| line.contains(it))
    });
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    series.map(value).sum()
}

pub fn a_server_that_drops_the_count_gets_no_write_for_it(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let [deployments, sets] = ["deployments", "replicasets"].map(|it| ns.collection("apps", it));
    let create = |name, spec| api.post(&deployments, &unplaced_workload("Deployment", name, spec));
    create("before", json!({}));
    wait_for_count(ns, 0);

    set_gate(sandbox, false);
    create("idle", json!({}));
    create("paused", json!({"paused": true}));
    api.wait(&deployments, "idle", "its pod", |it| {
        it["status"]["replicas"] == 1
    });
    assert!(observed(ns, "deployments", "paused")["status"]["terminatingReplicas"].is_null());
    let writes = || ["replicasets", "deployments"].map(|plural| status_writes(sandbox, plural));
    let before = writes();
    // A new label has each of them reconciled, and leaves its generation.
    for round in 0..5 {
        for collection in [&sets, &deployments] {
            for object in api.list(collection) {
                let labels = json!({"metadata": {"labels": {"round": round.to_string()}}});
                api.patch(&format!("{collection}/{}", object.name()), &labels);
            }
        }
    }
    // These two come later in the controllers' queues, and take one write each.
    api.post(
        &sets,
        &unplaced_workload("ReplicaSet", "last", json!({"replicas": 0})),
    );
    observed(ns, "replicasets", "last");
    scale(ns, "paused", 2);
    observed(ns, "deployments", "paused");
    assert!(before.iter().all(|count| *count > 0));
    assert_eq!(writes(), before.map(|count| count + 1));

    // One set's change shows that the server now keeps the count, and the idle ones get it too.
    set_gate(sandbox, true);
    create("after", json!({}));
    scale(ns, "paused", 3);
    wait_for_count(ns, 0);
}
