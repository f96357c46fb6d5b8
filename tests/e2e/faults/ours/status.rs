//! Reporting pods' status over a slow link.

use std::time::{Duration, Instant};

use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const PODS: u32 = 50;
/// Long enough that round trips, and not the machine's speed, decide how long the writes take.
const DELAY: Duration = Duration::from_millis(500);
const GATE: &str = "example.com/open";
const FLIPS: usize = 20;

/// kubernetes/kubernetes#140936: one worker wrote every pod's status, so each waited for the round
/// trips of all before it.
#[test]
fn status_writes_are_parallel_merged_and_in_order() {
    with_exclusive_sandbox(|sandbox, ns| {
        let link = SlowLink::open(sandbox, DELAY);
        let file = sandbox.folder.join("config/node.kubeconfig");
        let slow = link.address();
        let direct = std::fs::read_to_string(&file).unwrap();
        assert!(direct.contains(API_SERVER));
        let restart_with = |kubeconfig: &str| {
            sandbox.stop("node");
            std::fs::write(&file, kubeconfig).unwrap();
            sandbox.start("node");
        };
        restart_with(&direct.replace(API_SERVER, &slow));
        let history = ns.pods();
        let names: Vec<_> = (0..PODS).map(|index| format!("gated-{index}")).collect();
        // Without a network of their own they cost less to start and stop.
        let gated = json!({"readinessGates": [{"conditionType": GATE}], "hostNetwork": true});
        ns.create(names.iter().map(|name| idle_pod(name).spec(gated.clone())));
        let all = |condition| {
            move |pods: &[Value]| {
                pods.iter().filter(|pod| pod.is(condition)).count() == PODS as usize
            }
        };
        history.wait_all("every container", all("ContainersReady"));

        // The agent is paused while the gates open, so that all its writes fall due at one moment.
        let frozen = sandbox.freeze("node");
        let set_gate = |name: &str, status: &str| {
            let patch = json!({"status": {"conditions": [{"type": GATE, "status": status}]}});
            sandbox
                .api
                .patch(&ns.path(&format!("pods/{name}/status")), &patch);
        };
        let (flapping, others) = names.split_first().unwrap();
        for status in ["True", "False"].iter().cycle().take(FLIPS) {
            set_gate(flapping, status);
        }
        for name in names.iter() {
            set_gate(name, "True");
        }
        history.wait_all("every gate", all(GATE));
        let start = Instant::now();
        drop(frozen);
        history.wait_all("every pod to be Ready", all("Ready"));
        let round_trips = start.elapsed().div_duration_f64(DELAY);
        assert!(
            round_trips < f64::from(PODS / 2),
            "{PODS} writes took {round_trips:.0} round trips"
        );

        let versions = history.versions();
        let steps = |name: &str| {
            let step = |pod: &Value| {
                [
                    pod.is_running("main"),
                    pod.is("ContainersReady"),
                    pod.is("Ready"),
                ]
            };
            let mut steps: Vec<_> = versions
                .iter()
                .filter(|pod| pod.name() == name)
                .map(step)
                .collect();
            steps.dedup();
            steps
        };
        for name in others {
            assert!(
                steps(name).is_sorted(),
                "the status of {name} went backwards: {:?}",
                steps(name)
            );
        }
        assert!(
            steps(flapping).len() < FLIPS / 2,
            "each flip was written: {:?}",
            steps(flapping)
        );
        restart_with(&direct);
    });
}
