//! A runtime that restarts or hangs, and containers that keep crashing.

use jiff::{SignedDuration, Timestamp};

use crate::faults::baseline::Baseline;
use crate::faults::notes::{Notes, probe};
use crate::faults::{runtime, sized};
use crate::harness::*;

#[test]
fn a_restart_of_containerd_changes_nothing_and_hides_no_exit() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        // An exec probe needs the runtime. While that is away, the probe must not count as failed.
        let strict = |script| probe(script).with(json!({"failureThreshold": 1}));
        let probes = json!({
            "livenessProbe": strict("echo >>/notes/liveness"),
            "readinessProbe": strict("true"),
        });
        let clock = pod(
            "clock",
            "trap 'exit 0' TERM; while sleep 1; do echo >>/notes/seconds; done",
        );
        let pods = [idle_pod("probed").main(probes), clock].map(|pod| notes.attach(pod));
        ns.create(
            pods.into_iter()
                .chain([notes.crasher("during"), notes.crasher("after")]),
        );
        for name in ["probed", "clock", "during", "after"] {
            ns.ready(name);
        }
        let baseline = Baseline::record(ns, &["probed", "clock"]);

        sandbox.kill("containerd");
        notes.crash("during");
        notes.wait_more("seconds", sized(3, 10));
        sandbox.start("containerd");

        notes.wait_more("liveness", 2);
        notes.crash("after");
        for name in ["during", "after"] {
            let pod = ns.wait(name, "its restart", |pod| {
                pod.restarts("main") == 1 && pod.is("Ready")
            });
            assert_eq!(
                pod.container("main")["lastState"]["terminated"]["exitCode"],
                1
            );
        }
        baseline.assert_unchanged();
    });
}

#[test]
fn a_container_that_hangs_the_runtime_is_named_and_holds_up_no_other() {
    hang_the_runtime_for(SignedDuration::from_secs(3));
}

/// kubernetes/kubernetes#45419: after three minutes, one container whose calls hung made the whole
/// node NotReady.
#[test]
#[ignore = "runs with scripts/test --long"]
fn the_node_stays_ready_while_a_container_hangs_the_runtime_for_minutes() {
    hang_the_runtime_for(SignedDuration::from_secs(200));
}

/// Freezes a container's shim until the agent has noticed and, `length` after that, has still
/// reported the node Ready.
fn hang_the_runtime_for(length: SignedDuration) {
    with_exclusive_sandbox(|sandbox, ns| {
        // By default, a status that hasn't changed is written only every five minutes.
        sandbox.reconfigure_agent(
            json!({"nodeStatusUpdateFrequency": "2s", "nodeStatusReportFrequency": "2s"}),
        );
        let hung = ns.run(idle_pod("hung").main(json!({"name": "frozen"})));
        ns.run(idle_pod("neighbour"));
        let baseline = Baseline::record(ns, &["neighbour"]);
        let is_hung = |task: &runtime::Task| task.id == hung.container_id("frozen");
        let shim = runtime::tasks(sandbox)
            .into_iter()
            .find(is_hung)
            .unwrap()
            .shim;

        sandbox.sh(&format!("kill -STOP {shim}"));
        ns.kubectl(&["delete", "pod", "hung", "--wait=false"]);

        assert_eq!(
            ns.event("hung", "RuntimeStuck", "frozen")["type"],
            "Warning"
        );
        let end = Timestamp::now() + length;
        let is_later = |node: &Value| node.condition("Ready")["lastHeartbeatTime"].time() >= end;
        let limit = length.unsigned_abs() + DEADLINE;
        let history = sandbox.api.history_of("/api/v1/nodes", NODE);
        let node = history.wait_within(limit, "a status from during the hang", is_later);
        assert!(node.is("Ready"), "{}", node.condition("Ready"));
        ns.run(idle_pod("other"));
        ns.delete("other");
        baseline.assert_unchanged();
        assert_eq!(
            ns.pod("hung").uid(),
            hung.uid(),
            "the pod can't be gone while its container runs"
        );

        sandbox.sh(&format!("kill -CONT {shim}"));
        ns.gone("hung");
        sandbox.reconfigure_agent(json!({}));
    });
}

/// kubernetes/kubernetes#57291: the back-off grew to five minutes, and nothing told when it would
/// end.
#[test]
fn the_back_off_has_a_cap_and_the_status_shows_the_next_try() {
    with_exclusive_sandbox(|sandbox, ns| {
        sandbox.reconfigure_agent(json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "2s"}}));
        let history = ns.history("crasher");
        ns.create([pod("crasher", "sleep 1; exit 1")]);

        // A back-off of two seconds may be over before it is reported, so any later one will do.
        let waiting = history.wait("a back-off", |pod| {
            pod.restarts("main") >= 2 && pod.waiting("main") == "CrashLoopBackOff"
        });
        let message = waiting.container("main")["state"]["waiting"]["message"].text();
        assert!(
            message.starts_with("back-off 2s restarting failed container=main pod=crasher_"),
            "{message}"
        );
        let next_try: Timestamp = message
            .split_once("; next try at ")
            .expect(message)
            .1
            .parse()
            .unwrap();
        let time = |value: &Value| value.time();
        let ended = time(&waiting.container("main")["lastState"]["terminated"]["finishedAt"]);
        // The API's times are whole seconds.
        assert!(
            (1..=3).contains(&next_try.duration_since(ended).as_secs()),
            "ended at {ended}: {message}"
        );

        // The next run, too, may have ended before it is reported.
        let last_start = time(&waiting.container("main")["lastState"]["terminated"]["startedAt"]);
        let next_start = |pod: &Value| {
            let runs = [
                "/lastState/terminated",
                "/state/terminated",
                "/state/running",
            ];
            let runs = runs
                .iter()
                .filter_map(|run| pod.container("main").pointer(run));
            runs.map(|run| time(&run["startedAt"]))
                .find(|start| *start > last_start)
        };
        let again = history.wait("the next try", |pod| next_start(pod).is_some());
        let late = next_start(&again).unwrap().duration_since(next_try);
        // Without the cap, this wait would be 20 seconds or more.
        assert!(
            (SignedDuration::from_secs(-1)..SignedDuration::from_secs(15)).contains(&late),
            "{late:#} late"
        );
        sandbox.reconfigure_agent(json!({}));
    });
}
