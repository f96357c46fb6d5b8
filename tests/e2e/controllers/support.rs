//! Workloads for simulated nodes, and pods whose status the test writes itself.

use crate::harness::*;

const SIMULATED: &str = "plimsoll.io/simulated";

/// Adds three simulated nodes in the zones a, b and c. They end with the sandbox.
pub fn add_simulated_nodes(sandbox: &Sandbox) {
    sandbox.sh(&format!(
        "setsid '{}' load nodes --nodes 3 >/dev/null 2>&1 &",
        binary()
    ));
    let usable = |node: &Value| {
        node["spec"]["taints"]
            .items()
            .iter()
            .all(|taint| taint["key"] == SIMULATED)
    };
    let nodes = sandbox
        .api
        .history(&format!("/api/v1/nodes?labelSelector={SIMULATED}"));
    for (node, zone) in nodes
        .wait_all("three nodes", |all| {
            all.len() == 3 && all.iter().all(usable)
        })
        .iter()
        .zip(["a", "b", "c"])
    {
        sandbox.api.patch(
            &format!("/api/v1/nodes/{}", node.name()),
            &json!({"metadata": {"labels": {ZONE: zone}}}),
        );
    }
}

pub const ZONE: &str = "topology.kubernetes.io/zone";

/// A pod template for the simulated nodes, labelled `app=NAME`. Its command has an `&`, which Go
/// and Rust write differently in JSON.
pub fn template(name: &str) -> Value {
    let spec = json!({
        "containers": [container("main", IDLE)], "nodeSelector": {SIMULATED: "true"},
        "tolerations": [{"key": SIMULATED, "operator": "Exists"}],
    });
    json!({"metadata": {"labels": {"app": name}}, "spec": spec})
}

/// A workload of `apps/v1` with that template, and with `spec` merged in.
pub fn workload(kind: &str, name: &str, spec: Value) -> Value {
    let own = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
    object(kind, name)
        .with(json!({"apiVersion": "apps/v1", "spec": own}))
        .spec(spec)
}

/// The fields that keep a template's pods from ever getting a node.
pub fn unplaced() -> Value {
    json!({"template": {"spec": {"schedulerName": "none"}}})
}

pub fn is_alive(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && !["Failed", "Succeeded"].contains(&pod.phase())
}

/// Waits until there are exactly `count` pods, all of them Ready.
#[track_caller]
pub fn settled(ns: &Namespace, count: usize) -> Vec<Value> {
    ns.pods().wait_all(&format!("{count} Ready pods"), |pods| {
        pods.len() == count && pods.iter().all(|it| is_alive(it) && it.is("Ready"))
    })
}

/// Counts the different objects that a history has ever seen.
pub fn count_ever_seen(history: &History) -> usize {
    history
        .versions()
        .iter()
        .map(ObjectExt::uid)
        .collect::<std::collections::HashSet<_>>()
        .len()
}

/// Restarts the controllers with more flags. `program` is `ours` or `upstream`.
pub fn restart_controllers(sandbox: &Sandbox, program: &str, flags: &[&str]) {
    sandbox.kill("controllers");
    let flags = flags.iter().map(|flag| format!("--arg={flag}"));
    sandbox
        .control("start-part")
        .args(["controllers", "--program", program])
        .args(flags)
        .run()
        .success();
}

/// Restarts the controllers with more flags, as the program that they are now.
pub fn restart_same_controllers(sandbox: &Sandbox, flags: &[&str]) {
    let status = sandbox.status();
    let program = status["parts"]["controllers"]["program"].text();
    restart_controllers(sandbox, program, flags);
}

pub fn unplaced_workload(kind: &str, name: &str, spec: Value) -> Value {
    workload(kind, name, unplaced().with(spec))
}

/// Waits until the controller has seen the object's present spec.
#[track_caller]
pub fn observed(ns: &Namespace, plural: &str, name: &str) -> Value {
    let is_observed =
        |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    ns.sandbox.api.wait(
        &ns.collection("apps", plural),
        name,
        "its spec to be observed",
        is_observed,
    )
}

pub fn set_status(ns: &Namespace, pod: &str, status: Value) {
    ns.sandbox.api.patch(
        &ns.path(&format!("pods/{pod}/status")),
        &json!({"status": status}),
    );
}

pub fn make_ready(ns: &Namespace, pod: &str) {
    set_status(
        ns,
        pod,
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
    );
}
