//! Seeded sources of extreme but valid values, for the property tests.

use std::rc::Rc;

use fastrand::Rng;
use serde_json::json;

use crate::cache::Object;
use crate::cache::resource::PODS;
use crate::views::IntOrString;

/// The largest count that the API can hold.
pub const LARGEST: i64 = i32::MAX as i64;

/// Runs `case` with each of these seeds, and names the seed if it fails.
pub fn for_seeds(seeds: u64, mut case: impl FnMut(&mut Rng)) {
    for seed in 0..seeds {
        let run = std::panic::AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "the seed was {seed}");
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// What an `int32` field that can't be negative may hold.
pub fn count(rng: &mut Rng) -> i64 {
    pick(rng, &[0, 1, 2, 3, 10, 100_000, LARGEST - 1, LARGEST])
}

/// A number or a percentage, as `maxSurge` takes.
pub fn share(rng: &mut Rng) -> IntOrString {
    let number = count(rng);
    if rng.bool() {
        IntOrString::Int(number)
    } else {
        IntOrString::String(format!("{number}%"))
    }
}

pub fn time(rng: &mut Rng) -> &'static str {
    pick(
        rng,
        &[
            "0001-01-01T00:00:01Z",
            "1970-01-01T00:00:00Z",
            "2026-06-15T12:00:00Z",
            "9999-12-30T00:00:00Z",
        ],
    )
}

pub fn quantity(rng: &mut Rng) -> &'static str {
    pick(
        rng,
        &[
            "0",
            "1n",
            "1m",
            "250m",
            "1",
            "1Gi",
            "8Ei",
            "9223372036854775807",
            "1e100",
        ],
    )
}

/// A pod in any phase, with extreme times, counts and annotations.
pub fn pod(rng: &mut Rng, number: usize) -> Rc<Object> {
    let mut annotation = || {
        pick(
            rng,
            &[
                "0",
                "1",
                "2",
                "-1",
                "2147483646",
                "2147483647",
                "-2147483648",
                "x",
            ],
        )
    };
    let annotations = json!({
        "controller.kubernetes.io/pod-deletion-cost": annotation(),
        "batch.kubernetes.io/job-completion-index": annotation(),
        "batch.kubernetes.io/job-index-failure-count": annotation(),
        "batch.kubernetes.io/job-index-ignored-failure-count": annotation(),
    });
    let metadata = json!({
        "name": format!("{number:a>253}"),
        "uid": number.to_string(),
        "annotations": annotations,
        "creationTimestamp": time(rng),
        "deletionTimestamp": (rng.u8(..4) == 0).then(|| time(rng)),
        "finalizers": rng.bool().then_some(["batch.kubernetes.io/job-tracking"]),
    });
    let requests = json!({"cpu": quantity(rng), "memory": quantity(rng)});
    let container = json!({"name": "main", "resources": {"requests": requests}});
    let terminated = json!({"terminated": {"exitCode": count(rng), "finishedAt": time(rng)}});
    let ready = json!({
        "type": "Ready",
        "status": pick(rng, &["True", "False"]),
        "lastTransitionTime": time(rng),
    });
    let status = json!({
        "phase": pick(rng, &["Pending", "Running", "Succeeded", "Failed", "Unknown"]),
        "startTime": time(rng),
        "conditions": [ready],
        "containerStatuses": [{"name": "main", "restartCount": count(rng), "state": terminated}],
    });
    let spec = json!({"nodeName": pick(rng, &["", "n1", "n2", "n3"]), "containers": [container]});
    super::object(
        PODS,
        &json!({"metadata": metadata, "spec": spec, "status": status}),
    )
}

pub fn pods(rng: &mut Rng) -> Vec<Rc<Object>> {
    (0..rng.usize(..12))
        .map(|number| pod(rng, number))
        .collect()
}
