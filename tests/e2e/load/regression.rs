//! Pods start more slowly, and `load` followed by `changes` catches that. This is incident A of
//! `docs/incidents.md`.

use std::time::Duration;

use super::*;

const USUAL_RUNS: usize = 7;
const SLOW_RUNS: usize = 2;

pub fn slow_pod_starts_are_caught(sandbox: &Sandbox) {
    let history = Scratch::new();
    let pods = sandbox.api.history("/api/v1/pods");
    let run = || {
        Running::start(
            node_density(sandbox, history.path()).args(["--pods", "1", "--image", PAUSE]),
        )
    };
    for _ in 0..USUAL_RUNS {
        assert_eq!(run().end(), Some(0));
    }
    // The delay must stand out from whatever noise this machine has today.
    let usual: Vec<_> = records(history.path())
        .iter()
        .map(|it| it["metrics"]["ready_p99_ms"].as_f64().unwrap())
        .collect();
    let range =
        usual.iter().copied().fold(0.0, f64::max) - usual.iter().copied().fold(f64::MAX, f64::min);
    let delay = Duration::from_secs_f64((4.0 * range / 1000.0).clamp(2.0, 20.0));

    for _ in 0..SLOW_RUNS {
        let known: Vec<_> = records(history.path()).iter().map(namespace_of).collect();
        let frozen = sandbox.freeze("containerd");
        let slow = run();
        pods.wait("the run's pod", |pod| {
            !known
                .iter()
                .any(|name| pod["metadata"]["namespace"] == **name)
        });
        // This sleep is the fault itself.
        std::thread::sleep(delay);
        drop(frozen);
        assert_eq!(slow.end(), Some(0));
    }

    let uuids: Vec<_> = records(history.path())
        .iter()
        .map(|record| record["uuid"].clone())
        .collect();
    for (input, metric) in [
        (history.path(), "ready_p99_ms"),
        (&history.beside("plimsoll-results"), "podReadyLatency_P99"),
    ] {
        let outcome = plimsoll()
            .args(["changes", "--output", "json", "--metric", metric])
            .arg(input)
            .run();
        assert_eq!(outcome.status.code(), Some(2), "{outcome:?}");
        let runs: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(
            runs.iter()
                .map(|run| run["uuid"].clone())
                .collect::<Vec<_>>(),
            uuids
        );
        let rose = |run: &Value| {
            run["metrics"][metric]["percentage_change"]
                .as_f64()
                .unwrap()
                > 0.0
        };
        assert!(runs[USUAL_RUNS..].iter().any(rose), "{}", outcome.stdout);
    }
}
