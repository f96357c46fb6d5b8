//! Pods that the node rejects. They name the node themselves, since the scheduler wouldn't send
//! them there.

use super::support::*;
use crate::harness::*;

fn bound(pod: Value) -> Value {
    pod.spec(json!({"nodeName": NODE}))
}

#[track_caller]
fn assert_rejected(ns: &Namespace, name: &str, reason: &str, words: &str) {
    let pod = ns.ended(name);
    assert_eq!(
        (pod.phase(), pod["status"]["reason"].text()),
        ("Failed", reason)
    );
    assert_contains(pod["status"]["message"].text(), words);
    assert_eq!(ns.event(name, reason, "")["type"], "Warning");
    assert_eq!(
        ns.sandbox
            .runtime_containers("io.kubernetes.pod.uid", pod.uid()),
        [""; 0]
    );
}

#[test]
fn a_pod_that_does_not_fit_is_rejected() {
    let ns = Namespace::shared();
    let term = json!({
        "matchExpressions": [{
            "key": "kubernetes.io/hostname",
            "operator": "NotIn",
            "values": [NODE],
        }],
    });
    let affinity = json!({
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
        },
    });
    let hungry = container("init", "true").with(resources(["", "1Pi"], ["", ""]));
    let cases = [
        (
            idle_pod("cpu").main(resources(["4000", ""], ["", ""])),
            "OutOfcpu",
            "cpu",
        ),
        (
            idle_pod("memory").spec(json!({"initContainers": [hungry]})),
            "OutOfmemory",
            "memory",
        ),
        (
            idle_pod("pod-level").spec(resources(["4000", ""], ["", ""])),
            "OutOfcpu",
            "cpu",
        ),
        (
            idle_pod("selector").spec(json!({"nodeSelector": {"disk": "tape"}})),
            "NodeAffinity",
            "selector",
        ),
        (
            idle_pod("affinity").spec(json!({"affinity": affinity})),
            "NodeAffinity",
            "affinity",
        ),
        (
            idle_pod("windows").spec(json!({"os": {"name": "windows"}})),
            "PodOSNotSupported",
            "OS",
        ),
        (
            idle_pod("sysctl").spec(
                json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "9"}]}}),
            ),
            "SysctlForbidden",
            "kernel.msgmax",
        ),
    ];
    ns.create(cases.iter().map(|(pod, ..)| bound(pod.clone())));
    for (pod, reason, words) in &cases {
        assert_rejected(&ns, pod.name(), reason, words);
    }
    ns.delete("cpu");
}

#[test]
fn a_host_port_goes_to_one_pod() {
    let ns = Namespace::shared();
    let asking = |name, protocol| {
        bound(idle_pod(name).main(
            json!({"ports": [{"containerPort": 80, "hostPort": 18001, "protocol": protocol}]}),
        ))
    };
    ns.run(asking("first", "TCP"));
    ns.create([asking("second", "TCP"), asking("udp", "UDP")]);
    assert_rejected(&ns, "second", "NodePorts", "port");
    ns.ready("udp");
    assert!(ns.pod("first").is("Ready"));
}

#[test]
fn resources_are_free_by_the_time_a_pods_end_is_reported() {
    let (most, _guard) = most_of_the_memory();
    let ns = Namespace::shared();
    let large = |pod: Value| {
        let port = json!({"ports": [{"containerPort": 80, "hostPort": 18002}]});
        bound(pod.main(resources(["", &most], ["", ""])).main(port))
    };
    let history = ns.pods();
    ns.run(large(idle_pod("deleted")));
    ns.kubectl(&["delete", "pod", "deleted", "--wait=false"]);
    history.wait_all("the pod to go", <[Value]>::is_empty);
    for round in 0..if long() { 30 } else { 4 } {
        let name = format!("job-{round}");
        // kubectl would take long enough to hide the race.
        ns.sandbox
            .api
            .post(&ns.path("pods"), &large(one_shot(&name, "true")));
        let pod = history.wait("its end", |pod| {
            pod.name() == name && matches!(pod.phase(), "Succeeded" | "Failed")
        });
        assert_eq!(pod.phase(), "Succeeded", "{}", pod["status"]);
    }
}
