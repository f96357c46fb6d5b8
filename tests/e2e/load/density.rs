//! `plimsoll load node-density`, which times the starts of pods on a real node.

use super::*;

#[test]
fn each_run_appends_its_latencies_and_deletes_only_its_own_pods() {
    let ns = Namespace::shared();
    let history = Scratch::new();
    let bystander = ns.run(idle_pod("pod-0"));
    let load = |args: &[&str]| node_density(ns.sandbox, history.path()).args(args).run();

    let first = load(&[
        "--pods",
        "3",
        "--concurrency",
        "1",
        "--image",
        PAUSE,
        "--label",
        "commit=1a2b",
    ]);
    let server = ns.sandbox.api.client.server().unwrap();
    assert!(
        first.stderr.starts_with(&format!("Cluster: {server} ")),
        "{first:?}"
    );
    assert!(first.success().contains("3 of 3 pods were Ready"));
    load(&["--pods", "2", "--probe", "--rate", "1", "--image", BUSYBOX]).success();

    let [single, probed] = &records(history.path())[..] else {
        panic!("expected two records")
    };
    for record in [single, probed] {
        assert_eq!(
            [&record["version"], &record["passed"]],
            [&json!(1), &json!(true)]
        );
        let rising = [
            "scheduled_p50",
            "started_p50",
            "ready_p50",
            "ready_p95",
            "ready_p99",
            "ready_max",
            "all_ready",
        ];
        let rising = rising.map(|name| record["metrics"][format!("{name}_ms")].as_f64().unwrap());
        assert!(rising[0] > 0.0 && rising.is_sorted(), "{record}");
        assert_cleaned_up(ns.sandbox, &namespace_of(record));
    }
    let metric = |record: &Value, name: &str| record["metrics"][name].as_f64().unwrap();
    let two_of_three = metric(single, "ready_p50_ms") + metric(single, "ready_max_ms");
    assert!(
        metric(single, "all_ready_ms") > two_of_three,
        "the pods overlapped: {single}"
    );
    assert!(
        metric(probed, "all_ready_ms") > 1000.0,
        "the rate wasn't kept: {probed}"
    );
    assert_eq!(single["labels"], json!({"commit": "1a2b"}));
    assert_eq!(
        ns.pod("pod-0")["metadata"]["deletionTimestamp"],
        Value::Null
    );
    assert_eq!(ns.pod("pod-0").uid(), bystander.uid());
}

#[test]
fn pods_that_never_become_ready_are_counted_and_fail_the_run() {
    let sandbox = Sandbox::shared();
    let history = Scratch::new();
    let args = [
        "--pods",
        "3",
        "--concurrency",
        "2",
        "--timeout",
        "3",
        "--image",
        "localhost:1/absent:1",
    ];
    let outcome = node_density(sandbox, history.path()).args(args).run();

    assert_eq!(outcome.status.code(), Some(1), "{outcome:?}");
    for words in [
        "3 of 3 pods never became Ready",
        "pod-1: ",
        "before 1 of them were created",
    ] {
        assert!(outcome.stdout.contains(words), "{outcome:?}");
    }
    let record = &records(history.path())[0];
    assert_eq!(
        [&record["passed"], &record["metrics"]["pods_not_ready"]],
        [&json!(false), &json!(3.0)]
    );
    assert_eq!(record["metrics"]["ready_p50_ms"], Value::Null);
}

#[test]
fn ctrl_c_cleans_up_and_records_nothing() {
    let sandbox = Sandbox::shared();
    let history = Scratch::new();
    // The image marks this run's pods among those of other tests.
    let image = "localhost:1/interrupted:1";
    let pods = sandbox
        .api
        .history("/api/v1/pods?fieldSelector=metadata.name%3Dpod-0");
    let mut command = node_density(sandbox, history.path());
    let load = Running::start(command.args(["--pods", "1", "--timeout", "120", "--image", image]));
    let pod = pods.wait("the run's pod", |pod| {
        pod["spec"]["containers"][0]["image"] == image
    });

    assert_eq!(load.interrupt(), Some(130));
    assert_cleaned_up(sandbox, pod["metadata"]["namespace"].text());
    assert!(records(history.path()).is_empty());
}

#[test]
fn a_history_that_cannot_be_written_stops_the_run_before_it_starts() {
    let error = node_density(Sandbox::shared(), Path::new("/dev/null/history.jsonl"))
        .run()
        .failure();
    assert!(
        error.contains("can't open the history file /dev/null/history.jsonl"),
        "{error}"
    );
    assert!(!error.contains("Creating"), "{error}");
}
