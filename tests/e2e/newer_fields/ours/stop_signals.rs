//! `lifecycle.stopSignal`, which kubelet leaves to a runtime that may ignore it.

use crate::harness::*;

pub fn ours_a_container_gets_its_stop_signal_once_and_then_the_kill(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let signalled = |name, signal, traps| {
        let script =
            format!("trap 'exit 1' TERM; {traps}; touch /up; while :; do sleep 9 & wait; done");
        container(name, &script).with(json!({"lifecycle": {"stopSignal": signal}}))
    };
    let containers = [
        signalled("main", "SIGRTMIN+3", "trap 'exit 7' 37"),
        signalled(
            "stubborn",
            "SIGUSR1",
            "trap 'echo got >>/dev/termination-log' USR1",
        ),
    ];
    let pod = idle_pod("app")
        .metadata(json!({"finalizers": ["example.com/keep"]}))
        .spec(json!({"os": {"name": "linux"}, "containers": containers}));
    let pod = ns.run(pod);
    assert_eq!(pod.container("main")["stopSignal"], "SIGRTMIN+3");
    for target in ["app/main", "app/stubborn"] {
        ns.until(target, "test -e /up");
    }

    let delete = |grace: &str| ns.kubectl(&["delete", "pod", "app", "--wait=false", grace]);
    delete("--grace-period=600");
    ns.until("app/stubborn", "test -s /dev/termination-log");
    delete("--grace-period=1");
    let pod = ns.ended("app");
    let end = |name| &pod.container(name)["state"]["terminated"];
    assert_eq!(end("main")["exitCode"], 7);
    assert_eq!(end("stubborn")["exitCode"], 137);
    assert_eq!(end("stubborn")["message"], "got\n");
}
