//! A runtime that doesn't answer, lags behind, or has lost a pod's network.

use std::time::Instant;

use crate::faults::notes::{Notes, probe};
use crate::faults::runtime;
use crate::harness::*;

/// How often the agent has called `ListContainers`.
fn list_calls(sandbox: &Sandbox) -> u64 {
    let page = sandbox.kubectl(&[
        "get",
        "--raw",
        &format!("/api/v1/nodes/{NODE}/proxy/metrics"),
    ]);
    let series = "kubelet_runtime_operations_total{operation_type=\"list_containers\"} ";
    page.lines()
        .find_map(|line| line.strip_prefix(series))
        .expect(&page)
        .parse()
        .unwrap()
}

#[test]
fn waiting_for_many_exits_to_be_recorded_takes_about_one_list_a_second() {
    with_exclusive_sandbox(|sandbox, ns| {
        let many = (1..8).fold(idle_pod("many"), |pod, index| {
            pod.plus(container(&format!("c{index}"), IDLE))
        });
        let pod = ns.run(many);
        let is_own = |id: &str| pod["status"]["containerStatuses"].to_string().contains(id);
        let tasks = Vec::from_iter(
            runtime::tasks(sandbox)
                .into_iter()
                .filter(|task| is_own(&task.id)),
        );
        let shim = &tasks[0].shim;
        let pids = Vec::from_iter(tasks.iter().map(|task| task.pid.as_str()));

        let before = list_calls(sandbox);
        let began = Instant::now();
        sandbox.sh(&format!("kill -STOP {shim}; kill -KILL {}", pids.join(" ")));
        let count = eventually("the agent to keep asking", || {
            Some(list_calls(sandbox) - before).filter(|count| *count >= 10)
        });
        let later = eventually("more of that", || {
            Some(list_calls(sandbox) - before).filter(|later| *later >= count + 3)
        });
        let allowed = 15 + 2 * began.elapsed().as_secs();
        sandbox.sh(&format!("kill -CONT {shim}"));
        assert!(later <= allowed, "{later} lists in {:?}", began.elapsed());
        ns.wait("many", "its restart", |pod| {
            pod.restarts("main") == 1 && pod.restarts("c7") == 1
        });
    });
}

#[test]
fn an_exec_probe_is_tried_again_after_its_child_has_kept_the_runtime_from_answering() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        let script = "test -e /notes/hang || exit 1; test -e /tmp/once || { touch /tmp/once; \
                      sleep 9999 | cat; }";
        let check = probe(script).with(json!({"timeoutSeconds": 2}));
        ns.create([notes.attach(idle_pod("app").main(json!({"readinessProbe": check})))]);
        ns.wait("app", "its container", |pod| pod.is_running("main"));
        sandbox.reconfigure_agent(json!({"runtimeRequestTimeout": "3s"}));
        notes.write("hang", "");
        ns.ready("app");
        sandbox.reconfigure_agent(json!({}));
    });
}

#[test]
fn a_sandbox_that_has_lost_its_address_is_replaced() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        let first = ns.run(notes.crasher("app"));
        let pid = sandbox.container_pid(first.container_id("main"));
        // containerd reports no address once the file that holds the network namespace has gone.
        sandbox.sh(&format!(
            "for file in /run/netns/*; do
                if [ $(stat -c %i $file) = $(stat -L -c %i /proc/{pid}/ns/net) ]; then umount -l \
             $file; rm $file; fi
            done"
        ));
        notes.crash("app");
        let pod = ns.wait("app", "its restart", |pod| {
            pod.restarts("main") == 1 && pod.is("Ready")
        });
        let pod_sandbox = |pod| crate::pods::support::sandbox_id(ns, pod);
        assert_ne!(pod_sandbox(&pod), pod_sandbox(&first));
        ns.event("app", "SandboxChanged", "no IP address");
    });
}

#[test]
fn a_failed_liveness_probe_restarts_nothing_until_the_network_is_ready_again() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        let check = probe("test ! -e /notes/ill || { echo >>/notes/failures; false; }");
        ns.run(
            notes.attach(
                idle_pod("app")
                    .main(json!({"livenessProbe": check.with(json!({"failureThreshold": 1}))})),
            ),
        );
        let file = sandbox.folder.join("config/cni/10-plimsoll.conflist");
        let network = std::fs::read(&file).unwrap();
        std::fs::remove_file(&file).unwrap();
        sandbox.wait_node("the loss of its network", |node| !node.is("Ready"));
        notes.write("ill", "");
        // A container that is being stopped gets no more liveness probes.
        notes.wait("failures", 4);
        assert_eq!(ns.pod("app").restarts("main"), 0);

        std::fs::remove_file(notes.0.join("ill")).unwrap();
        std::fs::write(&file, network).unwrap();
        ns.wait("app", "its restart", |pod| pod.restarts("main") == 1);
        sandbox.wait_node("its network", |node| node.is("Ready"));
    });
}
