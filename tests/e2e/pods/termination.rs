//! How pods and containers are stopped, and what they leave in their status.

use std::time::{Duration, Instant};

use super::support::*;
use crate::harness::*;

const STUBBORN: &str =
    "trap 'echo term >>/host/log' TERM; echo up >>/host/log; while :; do sleep 9999 & wait; done";

#[test]
fn a_pod_goes_as_soon_as_its_containers_end() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    // Each waits for the other's signal, so they end only if they are stopped together.
    let script = |own: &str, other: &str| {
        format!(
            "trap 'touch /host/{own}; {}; exit 0' TERM; echo up >>/host/log; sleep 9999 & wait",
            await_file(other)
        )
    };
    let pod = pod("app", &script("a", "b")).plus(container("other", &script("b", "a")));
    ns.run(host.mount(pod.spec(json!({"terminationGracePeriodSeconds": 3600}))));
    host.lines("log", 2);
    let history = ns.history("app");
    ns.delete("app");
    let last = history.wait("a final status", |pod| pod.phase() == "Succeeded");
    assert!(!last.is("Ready"));
    assert_eq!(
        last.container("other")["state"]["terminated"]["exitCode"],
        0
    );
}

#[test]
fn a_container_that_ignores_the_signal_is_killed_after_the_grace_period() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    ns.run(host.mount(pod("app", STUBBORN).spec(json!({"terminationGracePeriodSeconds": 4}))));
    host.lines("log", 1);
    let history = ns.history("app");
    let start = Instant::now();
    ns.delete("app");
    assert!(
        start.elapsed() >= Duration::from_secs(4),
        "gone after {:?}",
        start.elapsed()
    );
    assert_lines(&host.read("log"), &["up", "term"]);
    let last = history.wait("a final status", |pod| pod.phase() == "Failed");
    assert_eq!(
        last.container("main")["state"]["terminated"]["exitCode"],
        137
    );
}

#[test]
fn a_forced_deletion_still_stops_the_containers() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let old = ns.run(host.mount(pod("app", STUBBORN)));
    ns.kubectl(&["delete", "pod", "app", "--force", "--grace-period=0"]);
    // The name is free at once, and the agent must not take the new pod for the old one.
    let new = ns.run(idle_pod("app"));
    assert_ne!(new.container_id("main"), old.container_id("main"));
    assert_eq!(new.restarts("main"), 0);
    let cgroup = Cgroup::of_pod(&ns, &old).child(old.container_id("main"));
    eventually("the old container's end", || {
        (!cgroup.exists()).then_some(())
    });
    assert!(
        Cgroup::of_pod(&ns, &new)
            .child(new.container_id("main"))
            .exists()
    );
}

#[test]
fn an_active_deadline_fails_the_pod() {
    let ns = Namespace::shared();
    ns.create([
        idle_pod("brief").spec(json!({"activeDeadlineSeconds": 3})),
        idle_pod("later"),
    ]);
    ns.ready("later");
    ns.patch("pod/later", json!({"spec": {"activeDeadlineSeconds": 1}}));
    for name in ["later", "brief"] {
        let pod = ns.ended(name);
        assert_eq!(
            (pod.phase(), pod["status"]["reason"].text()),
            ("Failed", "DeadlineExceeded")
        );
        // kubelet may report the phase a moment before the container's end.
        assert!(!pod.is_running("main") || Agent::under_test() == Agent::Kubelet);
        ns.wait(name, "its container to end", |pod| !pod.is_running("main"));
        ns.event(name, "DeadlineExceeded", "deadline");
    }
}

#[test]
fn termination_messages_come_from_the_file_or_the_log() {
    let ns = Namespace::shared();
    let fallback = json!({"terminationMessagePolicy": "FallbackToLogsOnError"});
    let elsewhere =
        json!({"terminationMessagePath": "/tmp/why", "securityContext": {"runAsUser": 1000}});
    ns.create([
        one_shot(
            "app",
            "echo noise; printf 'out of tea' >/dev/termination-log",
        )
        .plus(container("elsewhere", "printf moved >/tmp/why").with(elsewhere))
        .plus(container("failed", "seq 200; exit 1").with(fallback.clone()))
        .plus(container("fine", "echo noise").with(fallback)),
        one_shot(
            "wordy",
            "yes | head -c 10000 >/dev/termination-log; printf end >>/dev/termination-log",
        ),
    ]);
    let message = |pod: &Value, name| {
        pod.container(name)["state"]["terminated"]["message"]
            .text()
            .to_owned()
    };
    let pod = ns.ended("app");
    assert_eq!(message(&pod, "main"), "out of tea");
    assert_eq!(message(&pod, "elsewhere"), "moved");
    assert_eq!(
        message(&pod, "failed"),
        (121..=200)
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    );
    assert_eq!(message(&pod, "fine"), "");
    let long = message(&ns.ended("wordy"), "main");
    assert_eq!((long.len(), long.ends_with("end")), (4096, true));
}
