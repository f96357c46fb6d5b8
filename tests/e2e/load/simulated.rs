//! `plimsoll load scheduling` and `load nodes`, which add simulated nodes.

use super::*;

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

pub fn scheduling_is_measured(sandbox: &Sandbox) {
    let history = Scratch::new();
    let pods = sandbox.api.history("/api/v1/pods");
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

pub fn ctrl_c_removes_the_simulated_nodes(sandbox: &Sandbox) {
    let history = Scratch::new();
    let pods = sandbox.api.history("/api/v1/pods");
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

pub fn simulated_nodes_stay_ready_and_run_only_the_pods_meant_for_them(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let nodes = sandbox.api.history(SIMULATED_NODES);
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
    let spec = json!({
        "terminationGracePeriodSeconds": 3600,
        "initContainers": [container("first", "true")],
    });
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
    // The simulation saw this pod before the guest, so it has chosen not to run it.
    assert_eq!(ns.pod("stray").phase(), "Pending");
    ns.delete("stray");

    // This is what the node controller writes when a Lease has lapsed.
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
