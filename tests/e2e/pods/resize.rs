//! Changing a running pod's resources.

use super::support::*;
use crate::harness::*;

pub fn resize(ns: &Namespace, pod: &str, resources: Value) {
    let patch = json!({"spec": {"containers": [json!({"name": "main"}).with(resources)]}});
    ns.kubectl(&[
        "patch",
        "pod",
        pod,
        "--subresource=resize",
        "-p",
        &patch.to_string(),
    ]);
}

/// Whether the status shows the resources of the spec, and no resize under way.
pub fn is_resized(pod: &Value) -> bool {
    let wanted = &pod["spec"]["containers"][0]["resources"];
    let main = pod.container("main");
    let settled = ["PodResizePending", "PodResizeInProgress"]
        .iter()
        .all(|kind| pod.condition(kind).is_null());
    settled
        && pod.is("Ready")
        && main["resources"] == *wanted
        && main["allocatedResources"] == wanted["requests"]
}

#[track_caller]
fn resized(ns: &Namespace, pod: &str) -> Value {
    ns.wait(pod, "the resize", is_resized)
}

#[test]
fn limits_grow_and_shrink_in_place() {
    let ns = Namespace::shared();
    let before = ns.run(idle_pod("app").main(resources(["20m", "32Mi"], ["200m", "64Mi"])));
    let cgroup = Cgroup::of_pod(&ns, &before);
    for (generation, request, cpu, memory) in [(2, 40, 400, 128), (3, 10, 150, 96)] {
        let limits = [format!("{cpu}m"), format!("{memory}Mi")];
        resize(
            &ns,
            "app",
            resources([&format!("{request}m"), "48Mi"], [&limits[0], &limits[1]]),
        );
        let pod = resized(&ns, "app");
        assert_eq!(
            (pod.container_id("main"), pod.restarts("main")),
            (before.container_id("main"), 0)
        );
        assert_eq!(pod["status"]["observedGeneration"], generation);
        cgroup.assert_cpu_request(request);
        assert_eq!(cgroup.limits(), (Some(cpu), Some(memory * MIB)));
        assert_eq!(
            cgroup.child(pod.container_id("main")).limits(),
            (Some(cpu), Some(memory * MIB))
        );
    }
}

#[test]
fn the_resize_policy_restarts_for_one_resource_only() {
    let ns = Namespace::shared();
    let policy =
        json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]});
    let pod = idle_pod("app")
        .main(resources(["10m", "32Mi"], ["200m", "64Mi"]))
        .main(policy);
    ns.run(pod.plus(container("other", IDLE)));
    resize(&ns, "app", resources(["", ""], ["300m", ""]));
    assert_eq!(resized(&ns, "app").restarts("main"), 0);
    resize(&ns, "app", resources(["", ""], ["", "96Mi"]));
    let pod = resized(&ns, "app");
    assert_eq!((pod.restarts("main"), pod.restarts("other")), (1, 0));
    assert_eq!(
        Cgroup::of_pod(&ns, &pod)
            .child(pod.container_id("main"))
            .limits(),
        (Some(300), Some(96 * MIB))
    );
}

#[test]
fn a_resize_past_the_nodes_size_is_infeasible() {
    let ns = Namespace::shared();
    let before = ns.run(idle_pod("app").main(resources(["20m", ""], ["", ""])));
    resize(&ns, "app", resources(["4000", ""], ["", ""]));
    let pod = ns.wait("app", "the refusal", |pod| pod.is("PodResizePending"));
    assert_eq!(pod.condition("PodResizePending")["reason"], "Infeasible");
    assert_contains(pod.condition("PodResizePending")["message"].text(), "cpu");
    assert_eq!(pod.container("main")["allocatedResources"]["cpu"], "20m");
    assert!(pod.is("Ready"));
    Cgroup::of_pod(&ns, &pod).assert_cpu_request(20);

    // A resize that wasn't granted takes no room from other pods.
    ns.output_of(
        one_shot("next", "true")
            .main(resources(["10m", ""], ["", ""]))
            .spec(json!({"nodeName": NODE})),
    );
    resize(&ns, "app", resources(["30m", ""], ["", ""]));
    assert_eq!(
        resized(&ns, "app").container_id("main"),
        before.container_id("main")
    );
}

#[test]
fn a_resize_is_deferred_until_there_is_room() {
    let (most, _guard) = most_of_the_memory();
    let ns = Namespace::shared();
    let asking = |memory| resources(["", memory], ["", ""]);
    ns.create([
        idle_pod("app").main(asking("16Mi")),
        idle_pod("large").main(asking(&most)),
    ]);
    ns.ready("app");
    ns.ready("large");
    resize(&ns, "app", asking(&most));
    let pod = ns.wait("app", "the delay", |pod| pod.is("PodResizePending"));
    assert_eq!(pod.condition("PodResizePending")["reason"], "Deferred");
    assert_eq!(
        pod.container("main")["allocatedResources"]["memory"],
        "16Mi"
    );
    ns.delete("large");
    assert_eq!(resized(&ns, "app").restarts("main"), 0);
    ns.delete("app");
}
