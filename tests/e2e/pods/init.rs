//! Init containers and sidecars.

use super::support::*;
use crate::harness::*;

/// A container that logs its start and its stop. Each takes a while, which exposes a next container
/// that doesn't wait for it.
fn noting(name: &str) -> Value {
    let stop = format!(
        "echo stopping {name} >>/host/log; sleep 0.5; echo stopped {name} >>/host/log; exit 0"
    );
    container(
        name,
        &format!(
            "trap '{stop}' TERM; sleep 0.5; echo started {name} >>/host/log; sleep 9999 & wait"
        ),
    )
}

fn sidecar(name: &str) -> Value {
    let started = patient_probe(shell(&format!("grep -q 'started {name}' /host/log")));
    noting(name).with(json!({"restartPolicy": "Always", "startupProbe": started}))
}

#[test]
fn init_containers_run_in_order_before_the_rest() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let init = [
        container(
            "first",
            &format!("{}; echo first >>/host/log", await_file("go")),
        ),
        container("second", "sleep 0.5; echo second >>/host/log"),
    ];
    ns.create([host.mount(
        pod("app", &then_idle("echo main >>/host/log")).spec(json!({"initContainers": init})),
    )]);
    let pod = ns.wait("app", "the first init container", |pod| {
        pod.is_running("first")
    });
    assert_eq!(
        (pod.phase(), pod.condition("Initialized")["reason"].text()),
        ("Pending", "ContainersNotInitialized")
    );
    assert_eq!(
        [pod.waiting("second"), pod.waiting("main")],
        ["PodInitializing"; 2]
    );
    assert_contains(&ns.kubectl(&["get", "pods"]), "Init:0/2");

    host.touch("go");
    let pod = ns.ready("app");
    assert_lines(&host.lines("log", 3), &["first", "second", "main"]);
    assert!(pod.is("Initialized"));
    for name in ["first", "second"] {
        assert_eq!(
            pod.container(name)["state"]["terminated"]["reason"],
            "Completed"
        );
        assert_eq!(pod.container(name)["ready"], true);
    }
}

#[test]
fn a_failed_init_container_follows_the_restart_policy() {
    let ns = Namespace::shared();
    let init = json!({
        "initContainers": [
            container("init", "test -e /work/tried && exit 0; touch /work/tried; exit 5"),
        ],
    });
    let pods = [one_shot("never", "true"), idle_pod("always")];
    ns.create(pods.map(|pod| {
        pod.spec(init.clone())
            .volume("work", json!({"emptyDir": {}}))
    }));
    let never = ns.ended("never");
    assert_eq!((never.phase(), never.is("Initialized")), ("Failed", false));
    assert_eq!(
        never.container("init")["state"]["terminated"]["exitCode"],
        5
    );
    assert_eq!(never.container_id("main"), "");
    let always = ns.ready("always");
    assert_eq!((always.restarts("init"), always.restarts("main")), (1, 0));
}

#[test]
fn sidecars_start_first_and_stop_last() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let init = [
        sidecar("outer"),
        container("init", "echo ran init >>/host/log"),
        sidecar("inner"),
    ];
    let spec = json!({
        "terminationGracePeriodSeconds": 100,
        "initContainers": init,
        "containers": [noting("main")],
    });
    let pod = ns.run(host.mount(idle_pod("app").spec(spec)));
    assert!(pod.is_running("outer") && pod.is_running("inner") && pod.is("Initialized"));
    assert_eq!(pod.container("inner")["started"], true);
    assert_lines(
        &host.lines("log", 4),
        &["started outer", "ran init", "started inner", "started main"],
    );

    host.remove("log");
    ns.delete("app");
    let order = [
        "stopping main",
        "stopped main",
        "stopping inner",
        "stopped inner",
        "stopping outer",
        "stopped outer",
    ];
    assert_lines(&host.read("log"), &order);
}

#[test]
fn a_sidecar_is_restarted_but_does_not_keep_a_job_alive() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let script = format!(
        "if mkdir /host/ran; then {}; exit 1; fi; {IDLE}",
        await_file("crash")
    );
    let helper = container("helper", &script).with(json!({"restartPolicy": "Always"}));
    let before =
        ns.run(host.mount(
            one_shot("job", &await_file("finish")).spec(json!({"initContainers": [helper]})),
        ));

    host.touch("crash");
    let after = ns.wait("job", "the sidecar's restart", |pod| {
        pod.restarts("helper") == 1 && pod.is("Ready")
    });
    assert_eq!(after.container_id("main"), before.container_id("main"));

    host.touch("finish");
    let ended = ns.ended("job");
    assert_eq!(ended.phase(), "Succeeded");
    assert!(ended.container("helper")["state"]["terminated"].is_object());
}
