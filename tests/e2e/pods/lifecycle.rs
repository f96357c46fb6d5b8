//! A pod's status and events from start to end, and restarts.

use super::support::*;
use crate::harness::*;

#[test]
fn a_running_pod_has_a_full_status_and_events() {
    let ns = Namespace::shared();
    let pod = ns.run(idle_pod("plain"));
    let status = &pod["status"];
    let main = pod.container("main");
    assert_eq!(pod.phase(), "Running");
    for condition in [
        "PodScheduled",
        "PodReadyToStartContainers",
        "Initialized",
        "ContainersReady",
        "Ready",
    ] {
        assert!(pod.is(condition), "{condition}");
        assert!(
            pod.condition(condition)["lastTransitionTime"].is_string(),
            "{condition}"
        );
    }
    assert_eq!(status["hostIP"], NODE_IP);
    assert_eq!(status["hostIPs"], json!([{"ip": NODE_IP}]));
    assert!(status["podIP"].text().starts_with("10.244."), "{status}");
    assert_eq!(status["podIPs"], json!([{"ip": status["podIP"]}]));
    assert_eq!(status["qosClass"], "BestEffort");
    assert!(seconds_between(&status["startTime"], &main["state"]["running"]["startedAt"]) >= 0);
    assert_eq!(
        (&main["ready"], &main["started"], &main["restartCount"]),
        (&json!(true), &json!(true), &json!(0))
    );
    assert_eq!(main["image"], BUSYBOX);
    assert_contains(main["imageID"].text(), "sha256:");
    assert!(
        main["containerID"].text().starts_with("containerd://"),
        "{main}"
    );
    assert_eq!(
        main["volumeMounts"][0]["mountPath"],
        "/var/run/secrets/kubernetes.io/serviceaccount"
    );
    assert_contains(&ns.kubectl(&["get", "pods"]), "plain   1/1     Running   0");

    ns.event(
        "plain",
        "Pulled",
        &format!("Container image \"{BUSYBOX}\" already present on machine"),
    );
    ns.event("plain", "Created", "main");
    let started = ns.event("plain", "Started", "Started container main");
    assert_eq!(started["type"], "Normal");
    assert_eq!(
        started["source"],
        json!({"component": "kubelet", "host": NODE})
    );
    assert_eq!(
        started["involvedObject"]["fieldPath"],
        "spec.containers{main}"
    );
    assert_eq!(started["involvedObject"]["uid"], pod.uid());
    ns.delete("plain");
    ns.event("plain", "Killing", "Stopping container main");
}

#[test]
fn never_lets_containers_end() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    ns.create([
        one_shot("good", "true"),
        host.mount(one_shot("mixed", "exit 7").plus(container("slow", &await_file("go")))),
        one_shot("absent", "").main(json!({"command": ["/no/such/program"]})),
    ]);
    let good = ns.ended("good");
    let ended = &good.container("main")["state"]["terminated"];
    assert_eq!(
        (good.phase(), ended["reason"].text()),
        ("Succeeded", "Completed")
    );
    assert_eq!(ended["exitCode"], 0);
    assert!(seconds_between(&ended["startedAt"], &ended["finishedAt"]) >= 0);
    assert_eq!(
        (good.is("Ready"), good.condition("Ready")["reason"].text()),
        (false, "PodCompleted")
    );

    let half = ns.wait("mixed", "one container's end", |pod| {
        pod.container("main")["state"]["terminated"]["exitCode"] == 7 && pod.is_running("slow")
    });
    assert_eq!(
        (half.phase(), half.condition("Ready")["reason"].text()),
        ("Running", "ContainersNotReady")
    );
    host.touch("go");
    let mixed = ns.ended("mixed");
    assert_eq!((mixed.phase(), mixed.restarts("main")), ("Failed", 0));
    assert_eq!(
        mixed.container("main")["state"]["terminated"]["reason"],
        "Error"
    );

    let absent = ns.ended("absent");
    let ended = &absent.container("main")["state"]["terminated"];
    assert_eq!(
        (absent.phase(), ended["reason"].text()),
        ("Failed", "StartError")
    );
    assert_contains(ended["message"].text(), "/no/such/program");
    ns.event("absent", "Failed", "/no/such/program");
}

#[test]
fn on_failure_restarts_until_success() {
    let ns = Namespace::shared();
    let script = "test -e /work/tried && exit 0; touch /work/tried; exit 3";
    ns.create([pod("retry", script)
        .spec(json!({"restartPolicy": "OnFailure"}))
        .volume("work", json!({"emptyDir": {}}))]);
    let pod = ns.ended("retry");
    assert_eq!((pod.phase(), pod.restarts("main")), ("Succeeded", 1));
}

#[test]
fn always_restarts_with_a_growing_back_off() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let history = ns.history("loop");
    ns.create([host.mount(pod("loop", "cut -d' ' -f1 /proc/uptime >>/host/starts"))]);
    // The first restart doesn't wait.
    let waits: &[f64] = if long() {
        &[0.0, 10.0, 20.0, 40.0]
    } else {
        &[0.0, 10.0]
    };
    let starts = host.lines("starts", waits.len() + 1);
    let starts: Vec<f64> = starts.lines().map(|line| line.parse().unwrap()).collect();
    for (pair, wait) in starts.windows(2).zip(waits) {
        // kubelet counts from the end's time in whole seconds.
        assert!(pair[1] - pair[0] >= wait - 1.0, "started at {starts:?}");
    }
    let pod = history.wait("a back-off", |pod| {
        pod.waiting("main") == "CrashLoopBackOff"
    });
    assert_eq!((pod.phase(), pod.is("Ready")), ("Running", false));
    assert_contains(
        pod.container("main")["state"]["waiting"]["message"].text(),
        "restarting failed container=main",
    );
    assert_eq!(
        pod.container("main")["lastState"]["terminated"]["reason"],
        "Completed"
    );
    assert_eq!(
        ns.event(
            "loop",
            "BackOff",
            "Back-off restarting failed container main"
        )["type"],
        "Warning"
    );
    history.wait("the restarts to be counted", |pod| {
        pod.restarts("main") >= 2
    });
}

#[test]
fn a_new_image_restarts_only_its_container() {
    let ns = Namespace::shared();
    let image = "plimsoll.local/next:2";
    ns.sandbox.load(&Image::new(image).file("next", "2"));
    let before = ns.run(idle_pod("app").plus(container("other", IDLE)));
    assert_eq!(before["status"]["observedGeneration"], 1);
    assert_eq!(before.condition("Ready")["observedGeneration"], 1);

    ns.kubectl(&["set", "image", "pod/app", &format!("main={image}")]);
    let after = ns.wait("app", "the new image", |pod| {
        pod.container("main")["image"] == image && pod.is("Ready")
    });
    assert_eq!(after["status"]["observedGeneration"], 2);
    assert_eq!(after.condition("Ready")["observedGeneration"], 2);
    assert_eq!(after.restarts("main"), 1);
    assert_eq!(
        after.container("main")["lastState"]["terminated"]["containerID"],
        before.container("main")["containerID"]
    );
    assert_eq!(after.container_id("other"), before.container_id("other"));
    assert_eq!(after["status"]["podIP"], before["status"]["podIP"]);
    assert_eq!(ns.exec("app", "cat /next"), "2");
    ns.event("app", "Killing", "Container main definition changed");
}

#[test]
fn a_dead_pod_sandbox_is_replaced() {
    let ns = Namespace::shared();
    let before = ns.run(idle_pod("app"));
    let first = sandbox_id(&ns, &before);
    ns.sandbox
        .sh(&format!("ctr -n k8s.io tasks kill -s KILL {first}"));
    let after = ns.wait("app", "a restart", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    assert_ne!(sandbox_id(&ns, &after), first);
    assert_eq!(after["status"]["startTime"], before["status"]["startTime"]);
    assert_contains(
        &ns.exec("app", "ip -4 address show eth0"),
        &format!("inet {}/", after["status"]["podIP"].text()),
    );
    ns.event("app", "SandboxChanged", "");
}

#[test]
fn a_readiness_gate_holds_back_ready() {
    let ns = Namespace::shared();
    let gate = "example.com/balanced";
    ns.create([idle_pod("gated").spec(json!({"readinessGates": [{"conditionType": gate}]}))]);
    let pod = ns.wait("gated", "ready containers", |pod| pod.is("ContainersReady"));
    assert_eq!(
        (pod.is("Ready"), pod.condition("Ready")["reason"].text()),
        (false, "ReadinessGatesNotReady")
    );
    for (status, ready) in [("True", true), ("False", false)] {
        let patch = json!({"status": {"conditions": [{"type": gate, "status": status}]}});
        ns.kubectl(&[
            "patch",
            "pod/gated",
            "--subresource=status",
            "-p",
            &patch.to_string(),
        ]);
        let pod = ns.wait("gated", "Ready to follow the gate", |pod| {
            pod.is("Ready") == ready
        });
        assert_eq!(pod.condition(gate)["status"], status);
    }
}

#[test]
fn kubectl_debug_adds_a_container_that_runs_once() {
    let ns = Namespace::shared();
    let before = ns.run(idle_pod("app"));
    let image = format!("--image={BUSYBOX}");
    ns.kubectl(&[
        "debug",
        "app",
        &image,
        "--profile=general",
        "--target=main",
        "-c",
        "look",
        "--",
        "sh",
        "-c",
        "ps; exit 4",
    ]);
    let pod = ns.wait("app", "the debugger's end", |pod| {
        pod.container("look")["state"]["terminated"]["exitCode"] == 4
    });
    assert_contains(&ns.kubectl(&["logs", "app", "-c", "look"]), "sleep 99999");
    assert!(pod.is("Ready"));

    // A second debug container makes the agent sync the pod again, which must not restart the
    // first.
    ns.kubectl(&[
        "debug",
        "app",
        &image,
        "--profile=general",
        "-c",
        "stay",
        "--",
        "sh",
        "-c",
        "ps; sleep 9999",
    ]);
    let pod = ns.wait("app", "the second debugger", |pod| pod.is_running("stay"));
    assert_eq!(
        ns.exec("app/stay", "ps | grep -c 'sleep 9999[9]' || true"),
        "0"
    );
    assert_eq!((pod.restarts("look"), pod.is_running("look")), (0, false));
    assert_eq!(pod.container_id("main"), before.container_id("main"));
    ns.delete("app");
}
