//! What is removed once nothing needs it.

use std::time::Duration;

use super::support::*;
use crate::harness::*;

#[test]
fn a_deleted_pod_leaves_nothing_on_the_node() {
    let ns = Namespace::shared();
    let mount = json!({"name": "memory", "subPath": "part", "mountPath": "/part"});
    let pod = idle_pod("app").main(json!({"volumeMounts": [mount]}));
    let pod = ns.run(pod.volume("memory", json!({"emptyDir": {"medium": "Memory"}})));
    let uid = pod.uid();
    let cgroup = Cgroup::of_pod(&ns, &pod);
    let traces = || {
        let files = format!(
            "/var/lib/kubelet/pods/{uid} /var/log/pods/*{uid} /var/log/containers/*_{}_*",
            ns.name
        );
        let found = ns.sandbox.sh(&format!(
            "ls -d {files} 2>/dev/null || true; grep {uid} /proc/mounts || true"
        ));
        let mut traces: Vec<_> = found.lines().map(str::to_owned).collect();
        traces.extend(ns.sandbox.runtime_containers("io.kubernetes.pod.uid", uid));
        traces.extend(cgroup.exists().then(|| cgroup.path.clone()));
        traces
    };
    assert!(traces().len() >= 8, "{:#?}", traces());
    ns.delete("app");
    let mut last = Vec::new();
    // kubelet leaves some of this to a sweep each minute.
    eventually_within(DEADLINE * 2, "every trace to go", || {
        let now = traces();
        if now != last {
            eprintln!("left: {now:?}");
            last = now;
        }
        last.is_empty().then_some(())
    });
}

#[test]
fn only_the_last_dead_container_is_kept() {
    let ns = Namespace::shared();
    let script = format!("echo >>/work/runs; [ $(wc -l </work/runs) = 3 ] || exit 1; {IDLE}");
    ns.create([pod("app", &script).volume("work", json!({"emptyDir": {}}))]);
    let pod = ns.wait("app", "the third run", |pod| {
        pod.restarts("main") == 2 && pod.is_running("main")
    });
    let previous = pod.container("main")["lastState"]["terminated"]["containerID"].text();
    let mut kept = [
        &sandbox_id(&ns, &pod),
        pod.container_id("main"),
        previous.trim_start_matches("containerd://"),
    ]
    .map(str::to_owned);
    kept.sort();
    let logs = ns
        .sandbox
        .path(&format!("/var/log/pods/{}_app_{}/main", ns.name, pod.uid()));
    eventually("the first run's container and log to go", || {
        let mut found = ns
            .sandbox
            .runtime_containers("io.kubernetes.pod.uid", pod.uid());
        found.sort();
        (found == kept && !logs.join("0.log").exists()).then_some(())
    });
    assert!(logs.join("1.log").exists());
}

#[test]
fn an_unused_image_goes_at_its_maximum_age() {
    let sandbox = Sandbox::builder().start();
    let ns = sandbox.namespace();
    let unused = "plimsoll.local/unused:1";
    sandbox.load(&Image::new(unused));
    ns.run(idle_pod("app"));
    let images = || sandbox.sh("ctr -n k8s.io images list -q");
    assert_contains(&images(), unused);

    // The ages are set only now, so that the pod's images can't expire before it starts.
    sandbox.reconfigure_agent(json!({"imageMinimumGCAge": "1s", "imageMaximumGCAge": "3s"}));
    // kubelet collects images every five minutes.
    let limit = match Agent::under_test() {
        Agent::Ours => DEADLINE,
        Agent::Kubelet => DEADLINE + Duration::from_secs(300),
    };
    let left = eventually_within(limit, "the image to go", || {
        Some(images()).filter(|list| !list.contains(unused))
    });
    assert_contains(&left, BUSYBOX);
    // kubelet spares the pause image only if the runtime pins it, which containerd 1.6.20 doesn't.
    if Agent::under_test() == Agent::Ours {
        ns.run(idle_pod("next"));
        assert_contains(&images(), PAUSE);
    }
}
