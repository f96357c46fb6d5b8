//! `plimsoll load` on a real cluster.

mod parts;
mod regression;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

const SIMULATED: &str = "plimsoll.io/simulated";
const SIMULATED_NODES: &str = "/api/v1/nodes?labelSelector=plimsoll.io/simulated";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// A history file in a folder of its own, where the runs' results go too.
struct Scratch {
    history: PathBuf,
    folder: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            history: folder.path().join("history.jsonl"),
            folder,
        }
    }

    fn path(&self) -> &Path {
        &self.history
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn load(sandbox: &Sandbox, workload: &str, history: &Path) -> Command {
    let mut command = plimsoll();
    command.args(["load", workload, "--history"]).arg(history);
    command.env("KUBECONFIG", sandbox.folder.join("kubeconfig"));
    command
}

fn node_density(sandbox: &Sandbox, history: &Path) -> Command {
    load(sandbox, "node-density", history)
}

/// A run in the background, which doesn't outlive a test that fails.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Its exit status after Ctrl-C.
    fn interrupt(self) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
        self.end()
    }

    fn end(mut self) -> Option<i32> {
        eventually("the run to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn records(history: &Path) -> Vec<Value> {
    std::fs::read_to_string(history)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn assert_cleaned_up(sandbox: &Sandbox, namespace: &str) {
    let path = format!("/api/v1/namespaces/{namespace}");
    assert!(
        sandbox
            .api
            .find(&path)
            .is_none_or(|namespace| namespace.phase() == "Terminating")
    );
    assert_eq!(sandbox.api.list(&format!("{path}/pods")), [] as [Value; 0]);
}

fn namespace_of(record: &Value) -> String {
    format!("plimsoll-load-{}", &record["uuid"].text()[..8])
}

#[test]
fn each_run_appends_its_latencies_and_deletes_only_its_own_pods() {
    let (ns, history) = (Namespace::shared(), Scratch::new());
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
    let (sandbox, history) = (Sandbox::shared(), Scratch::new());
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
    let (sandbox, history) = (Sandbox::shared(), Scratch::new());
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

#[test]
fn more_pods_than_the_simulated_nodes_hold_are_refused() {
    let outcome = plimsoll()
        .args(["load", "scheduling", "--nodes", "2", "--pods", "501"])
        .run();
    assert_eq!(outcome.status.code(), Some(2), "{outcome:?}");
    assert!(
        outcome
            .stderr
            .contains("501 pods need 3 simulated nodes or more"),
        "{outcome:?}"
    );
}

/// In a sandbox of its own, since other tests expect one node. The steps share it, since a start is
/// dear.
#[test]
fn slow_starts_are_caught_and_simulated_nodes_come_and_go() {
    let sandbox = Sandbox::builder().start();
    for step in [
        regression::slow_pod_starts_are_caught,
        parts::each_part_is_measured_or_said_not_to_be,
        scheduling_is_measured,
        scheduling_is_interrupted,
        nodes_are_kept,
        workloads::master_vertical_fills_a_few_namespaces_at_a_time,
    ] {
        step(&sandbox);
        for collection in ["/api/v1/nodes", LEASES] {
            assert_eq!(
                sandbox
                    .api
                    .list(collection)
                    .iter()
                    .map(Value::name)
                    .collect::<Vec<_>>(),
                [NODE]
            );
        }
    }
}

fn scheduling_is_measured(sandbox: &Sandbox) {
    let (history, pods) = (Scratch::new(), sandbox.api.history("/api/v1/pods"));
    let said = load(sandbox, "scheduling", history.path())
        .args(["--nodes", "3", "--pods", "12"])
        .run()
        .success();
    assert!(said.contains("12 of 12 pods were Ready"), "{said}");

    let record = &records(history.path())[0];
    assert_eq!(
        [&record["workload"], &record["parameters"]["nodes"]],
        [&json!("scheduling"), &json!(3)]
    );
    assert!(
        record["metrics"]["scheduled_p99_ms"].as_f64().unwrap() > 0.0,
        "{record}"
    );
    assert_cleaned_up(sandbox, &namespace_of(record));
    for index in 0..12 {
        let pod = pods.wait("Ready", |pod| {
            pod.name() == format!("pod-{index}") && pod.is("Ready")
        });
        assert!(
            pod["spec"]["nodeName"].text().starts_with("plimsoll-sim-"),
            "{pod}"
        );
    }
}

fn scheduling_is_interrupted(sandbox: &Sandbox) {
    let (history, pods) = (Scratch::new(), sandbox.api.history("/api/v1/pods"));
    let args = ["--nodes", "2", "--pods", "1", "--scheduler-name", "absent"];
    let run = Running::start(load(sandbox, "scheduling", history.path()).args(args));
    let pod = pods.wait("the run's pod", |pod| {
        pod["spec"]["schedulerName"] == "absent"
    });
    assert_eq!(sandbox.api.list(SIMULATED_NODES).len(), 2);

    assert_eq!(run.interrupt(), Some(130));
    assert_cleaned_up(sandbox, pod["metadata"]["namespace"].text());
    assert!(records(history.path()).is_empty());
}

fn nodes_are_kept(sandbox: &Sandbox) {
    let (ns, nodes) = (sandbox.namespace(), sandbox.api.history(SIMULATED_NODES));
    let run = Running::start(load(sandbox, "nodes", Path::new("/dev/null")).args(["--nodes", "3"]));
    let usable = |node: &Value| {
        node.is("Ready")
            && node["spec"]["taints"]
                .items()
                .iter()
                .all(|t| t["key"] == SIMULATED)
    };
    let node = nodes
        .wait_all("three nodes", |nodes| {
            nodes.len() == 3 && nodes.iter().all(usable)
        })
        .remove(1);
    assert_eq!(node["status"]["allocatable"]["pods"], "250");
    let lease = sandbox.api.history_of(LEASES, node.name());

    let drawn = |name, toleration: Value| {
        idle_pod(name)
            .spec(json!({"nodeSelector": {SIMULATED: "true"}, "tolerations": [toleration]}))
    };
    ns.create([drawn(
        "ordinary",
        json!({"operator": "Exists", "effect": "NoSchedule"}),
    )]);
    ns.create([drawn("stray", json!({"operator": "Exists"}))]);
    let refused = ns.wait("ordinary", "a refusal", |pod| {
        pod.condition("PodScheduled")["reason"] == "Unschedulable"
    });
    assert!(
        refused.condition("PodScheduled")["message"]
            .text()
            .contains("3 node(s) had untolerated taint"),
        "{refused}"
    );
    ns.wait("stray", "a node", |pod| pod.is("PodScheduled"));
    let spec = json!({"terminationGracePeriodSeconds": 3600, "initContainers": [container("first", "true")]});
    let guest = ns.run(drawn("guest", json!({"key": SIMULATED, "operator": "Exists"})).spec(spec));
    assert!(
        guest.phase() == "Running" && guest.is_running("main") && guest.is("PodScheduled"),
        "{guest}"
    );
    assert_eq!(
        guest.container("first")["state"]["terminated"]["reason"],
        "Completed"
    );
    ns.delete("guest");
    // The simulation saw it before the guest.
    assert_eq!(ns.pod("stray").phase(), "Pending");
    ns.delete("stray");

    // As the node controller does when a lease has lapsed.
    let lapsed = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    assert!(
        !sandbox
            .api
            .patch(&format!("/api/v1/nodes/{}/status", node.name()), &lapsed)
            .is("Ready")
    );
    sandbox
        .api
        .wait("/api/v1/nodes", node.name(), "Ready again", |node| {
            node.is("Ready")
        });
    let first = lease.wait("the lease", |_| true);
    lease.wait("a renewal", |lease| {
        lease["spec"]["renewTime"].text() > first["spec"]["renewTime"].text()
    });
    assert_eq!(run.interrupt(), Some(0));
}
