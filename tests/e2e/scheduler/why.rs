//! `plimsoll why`, which explains why a pod isn't running.

use super::cluster::*;
use crate::harness::*;

fn why(ns: &Namespace, pod: &str) -> Outcome {
    let kubeconfig = ns.sandbox.status()["kubeconfig"].text().to_owned();
    plimsoll()
        .args([
            "why",
            pod,
            "--namespace",
            &ns.name,
            "--kubeconfig",
            &kubeconfig,
        ])
        .run()
}

/// The command must work while no scheduler runs.
pub fn why_names_the_groups_and_the_nearest_miss(cluster: &SchedulerCluster) {
    let ns = &cluster.ns;
    cluster.sandbox.stop("scheduler");
    for (name, used) in [
        ("n1", "1500m"),
        ("n2", "1200m"),
        ("n3", "2"),
        ("n10", "1900m"),
    ] {
        cluster.add_node(node(name, "2"));
        cluster.add(sized(&format!("on-{name}"), used).spec(json!({"nodeName": name})));
    }
    cluster.add_node(
        node("gpu", "8")
            .spec(json!({"taints": [{"key": "only", "value": "gpu", "effect": "NoSchedule"}]})),
    );
    cluster.add(sized("large", "1"));
    let expected = [
        &format!("{}/large is Pending: 0/5 nodes are available.", ns.name),
        "     4  Insufficient cpu (n1, n2, n3 and 1 more)",
        "     1  had the untolerated taint only=gpu:NoSchedule (gpu)",
        "Nearest miss: n2 is short of 200m CPU.",
    ];
    assert_eq!(why(ns, "large").success(), expected.join("\n"));
    for (pod, words) in [
        (
            sized("small", "600m"),
            "fits on 1 of 5 nodes by the default rules: n2.\nThe scheduler \"default-scheduler\" \
             hasn't",
        ),
        (
            idle_pod("gated").spec(json!({"schedulingGates": [{"name": "quota"}]})),
            "scheduling gates to go: quota.",
        ),
        (
            sized("vip", "1").spec(json!({"priorityClassName": "system-node-critical"})),
            "would make room on",
        ),
        (
            idle_pod("claimant")
                .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})),
            "can't be checked from here: Plimsoll doesn't know the rules for spec.resourceClaims",
        ),
        (
            idle_pod("homeless").spec(json!({"nodeName": "none"})),
            "The node none doesn't exist.",
        ),
    ] {
        let said = why(ns, &format!("pod/{}", cluster.add(pod).name())).success();
        assert!(said.contains(words), "{said}");
    }
    assert!(why(ns, "..").failure().contains("plimsoll why: "));
    assert!(
        why(ns, "absent")
            .failure()
            .contains("there is no pod \"absent\" in the namespace")
    );
    cluster.sandbox.start("scheduler");
}

#[test]
fn a_bound_pod_tells_what_it_waits_for_or_why_it_restarted() {
    let ns = Namespace::shared();
    let crash_once = format!(
        "[ -e /state/ran ] || {{ touch /state/ran; echo no database >/dev/termination-log; exit \
         3; }}; {IDLE}"
    );
    ns.create([
        pod("crasher", &crash_once).volume("state", json!({"emptyDir": {}})),
        idle_pod("unready")
            .main(json!({"readinessProbe": {"tcpSocket": {"port": 1}, "periodSeconds": 1}})),
        idle_pod("unmounted").volume("settings", json!({"configMap": {"name": "absent"}})),
    ]);
    ns.wait("crasher", "its restart", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    ns.event("unready", "Unhealthy", "Readiness probe failed");
    ns.wait("unready", "its start", |pod| {
        pod.container("main")["started"] == true
    });
    ns.event("unmounted", "FailedMount", "absent");
    for (pod, phrases) in [
        (
            "crasher",
            [
                "is Ready on node0.",
                "main has restarted once. It exited with code 3",
                "no database",
            ],
        ),
        (
            "unready",
            [
                "is not Ready on node0.",
                "doesn't pass its readiness probe",
                "Unhealthy: Readiness probe failed",
            ],
        ),
        (
            "unmounted",
            [
                "is not Ready on node0.",
                "FailedMount",
                "\"absent\" not found",
            ],
        ),
    ] {
        let said = why(&ns, pod).success();
        assert!(phrases.iter().all(|phrase| said.contains(phrase)), "{said}");
    }
}
