//! A pod's generation, and what others write to its status.

use super::support::*;
use crate::harness::*;

/// Checks the pod's generation, and waits until the node has reported on it.
#[track_caller]
fn reaches_generation(ns: &Namespace, generation: u64) {
    assert_eq!(ns.pod("app")["metadata"]["generation"], generation);
    ns.wait("app", &format!("generation {generation}"), |pod| {
        pod["status"]["observedGeneration"] == generation
    });
}

/// Upstream: Pods Generation, updates
#[test]
fn each_change_of_the_spec_is_a_generation_that_the_node_observes() {
    const NEXT: &str = "plimsoll.local/next-generation:1";
    let ns = Namespace::shared();
    ns.sandbox.load(&Image::new(NEXT));
    let init = json!({"initContainers": [container("init", "true")]});
    run_all(&ns, [idle_pod("app").spec(init)]);
    reaches_generation(&ns, 1);

    let mut tolerations = ns.pod("app")["spec"]["tolerations"].items().to_vec();
    tolerations.push(json!({"key": "example.com/any", "operator": "Exists"}));
    let new_image = |list: &str, name: &str| json!({list: [{"name": name, "image": NEXT}]});
    let changes = [
        (json!({"spec": {}}), 1),
        (json!({"spec": {"tolerations": tolerations}}), 2),
        (json!({"spec": {"activeDeadlineSeconds": 9000}}), 3),
        (json!({"spec": new_image("containers", "main")}), 4),
        (json!({"spec": new_image("initContainers", "init")}), 5),
        (annotation("note", "no part of the spec"), 5),
        (json!({"metadata": {"generation": 77}}), 5),
    ];
    for (change, generation) in changes {
        ns.sandbox.api.patch(&ns.path("pods/app"), &change);
        reaches_generation(&ns, generation);
    }
}

/// Upstream: Pods Generation, 500 updates
#[test]
fn the_node_catches_up_with_500_generations() {
    let ns = Namespace::shared();
    run_all(&ns, [idle_pod("app")]);
    for generation in 2..=500 {
        // A deadline may only be shortened.
        let change = json!({"spec": {"activeDeadlineSeconds": 9000 - generation}});
        ns.sandbox.api.merge(&ns.path("pods/app"), change);
    }
    reaches_generation(&ns, 500);
    assert_eq!(ns.ready("app").restarts("main"), 0);
}

/// Upstream: Pods Generation, graceful delete
#[test]
fn a_graceful_deletion_is_a_generation() {
    let ns = Namespace::shared();
    let pod = idle_pod("app").metadata(json!({"generation": 77}));
    run_all(&ns, [pod]);
    reaches_generation(&ns, 1);
    let history = ns.history("app");
    ns.sandbox.api.delete(&ns.path("pods/app"));
    let deleted = history.wait("the deletion", is_being_deleted);
    assert_eq!(deleted["metadata"]["deletionGracePeriodSeconds"], 1);
    assert_eq!(deleted["metadata"]["generation"], 2);
    ns.gone("app");
}

/// Upstream: Pods, patching status
#[test]
fn a_running_pods_status_takes_a_patch() {
    let ns = Namespace::shared();
    run_all(&ns, [idle_pod("app")]);
    let patch = json!({"status": {"reason": "Tested", "message": "Written by a test"}});
    let patched = ns.sandbox.api.patch(&ns.path("pods/app/status"), &patch);
    assert_eq!(patched["status"]["reason"], "Tested");
    assert_eq!(patched["status"]["message"], "Written by a test");
    assert_eq!(patched.phase(), "Running");
}
