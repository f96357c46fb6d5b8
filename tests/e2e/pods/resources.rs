//! Requests and limits, as the cgroups hold them.

use super::support::*;
use crate::harness::*;

#[test]
fn each_class_has_its_cgroup_and_limits() {
    let ns = Namespace::shared();
    let second = container("second", IDLE).with(resources(["20m", "16Mi"], ["300m", "32Mi"]));
    ns.create([
        idle_pod("guaranteed").main(resources(["", ""], ["150m", "64Mi"])),
        idle_pod("burstable")
            .main(resources(["30m", "16Mi"], ["200m", "64Mi"]))
            .plus(second.clone()),
        idle_pod("open")
            .main(resources(["30m", ""], ["", ""]))
            .plus(second),
        idle_pod("besteffort"),
    ]);
    let cases = [
        (
            "guaranteed",
            "Guaranteed",
            150,
            (Some(150), Some(64 * MIB)),
            (Some(150), Some(64 * MIB)),
        ),
        (
            "burstable",
            "Burstable",
            50,
            (Some(500), Some(96 * MIB)),
            (Some(200), Some(64 * MIB)),
        ),
        ("open", "Burstable", 50, (None, None), (None, None)),
        ("besteffort", "BestEffort", 0, (None, None), (None, None)),
    ];
    for (name, class, request, pod_limits, container_limits) in cases {
        let pod = ns.ready(name);
        assert_eq!(pod["status"]["qosClass"], class);
        let cgroup = Cgroup::of_pod(&ns, &pod);
        cgroup.assert_cpu_request(request);
        assert_eq!(cgroup.limits(), pod_limits, "{name}");
        assert_eq!(
            cgroup.child(pod.container_id("main")).limits(),
            container_limits,
            "{name}"
        );
    }

    // The runtime may raise a score that the machine won't allow, so this looks at what the agent
    // asked for.
    let score = |name| {
        let record = cri_record(&ns, ns.pod(name).container_id("main"));
        record["Config"]["linux"]["resources"]["oom_score_adj"]
            .as_i64()
            .unwrap()
    };
    assert_eq!((score("guaranteed"), score("besteffort")), (-997, 1000));
    assert!((900..1000).contains(&score("burstable")));
}

#[test]
fn the_pods_cgroup_allows_for_init_containers_and_sidecars() {
    let ns = Namespace::shared();
    let init = [
        container("sidecar", IDLE)
            .with(json!({"restartPolicy": "Always"}))
            .with(resources(["10m", ""], ["200m", "32Mi"])),
        container("hungry", "true").with(resources(["10m", ""], ["200m", "128Mi"])),
    ];
    let pod = ns.run(
        idle_pod("app")
            .main(resources(["40m", ""], ["300m", "64Mi"]))
            .spec(json!({"initContainers": init})),
    );
    let cgroup = Cgroup::of_pod(&ns, &pod);
    cgroup.assert_cpu_request(50);
    assert_eq!(cgroup.limits(), (Some(500), Some(160 * MIB)));
}

#[test]
fn pod_level_resources_bound_all_containers() {
    let ns = Namespace::shared();
    let bounded = container("bounded", IDLE).with(resources(["10m", "16Mi"], ["200m", "32Mi"]));
    let pod = ns.run(
        idle_pod("app")
            .plus(bounded)
            .spec(resources(["50m", "48Mi"], ["400m", "96Mi"])),
    );
    let cgroup = Cgroup::of_pod(&ns, &pod);
    cgroup.assert_cpu_request(50);
    assert_eq!(cgroup.limits(), (Some(400), Some(96 * MIB)));
    assert_eq!(
        cgroup.child(pod.container_id("main")).limits(),
        (Some(400), Some(96 * MIB))
    );
    assert_eq!(
        cgroup.child(pod.container_id("bounded")).limits(),
        (Some(200), Some(32 * MIB))
    );
}

#[test]
fn a_container_past_its_memory_limit_is_oom_killed() {
    let ns = Namespace::shared();
    // The runtime hears of the kill and of the exit separately. Under cgroup v1 the pause keeps
    // them in order.
    let script = "dd if=/dev/zero of=/dev/null bs=200M count=1 || { sleep 2; exit 137; }";
    ns.create([one_shot("app", script).main(resources(["", ""], ["", "32Mi"]))]);
    let pod = ns.ended("app");
    let ended = &pod.container("main")["state"]["terminated"];
    assert_eq!(
        (pod.phase(), ended["reason"].text()),
        ("Failed", "OOMKilled")
    );
    assert_eq!(ended["exitCode"], 137);
}

#[test]
fn an_init_container_that_lost_a_process_runs_again_though_it_exits_with_0() {
    let ns = Namespace::shared();
    let script = "[ -e /work/tried ] && exit; touch /work/tried; \
                  dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 2";
    let prepare = container("prepare", script).with(resources(["", ""], ["", "32Mi"]));
    let mount = json!({"volumeMounts": [{"name": "work", "mountPath": "/work"}]});
    let pod = idle_pod("app").volume("work", json!({"emptyDir": {}}));
    ns.create([pod.spec(json!({"initContainers": [prepare.with(mount)]}))]);
    let pod = ns.ready("app");
    assert_eq!(pod.restarts("prepare"), 1, "{}", pod["status"]);
}

/// kubelet stops such a pod too, but leaves it Pending.
#[test]
fn such_an_init_container_fails_a_pod_that_never_restarts() {
    let ns = Namespace::shared();
    let script = "dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 2";
    let prepare = container("prepare", script).with(resources(["", ""], ["", "32Mi"]));
    ns.create([one_shot("app", "true").spec(json!({"initContainers": [prepare]}))]);
    let pod = ns.ended("app");
    let reason = pod.container("prepare")["state"]["terminated"]["reason"].text();
    assert_eq!((pod.phase(), reason), ("Failed", "OOMKilled"));
    assert_eq!(pod.container_id("main"), "");
}
