//! Time in which the controllers couldn't have heard from a node must not count against that node.
//! The nodes here are only objects.
//!
//! Each check is that something took at least so long, which a slow machine can't make untrue.

use std::time::{Duration, Instant};

use super::support::*;
use crate::harness::*;

const NODES: &str = "/api/v1/nodes";
/// Both the nodes' grace period and the pods' toleration.
const PERIOD: Duration = Duration::from_secs(8);

fn report(ns: &Namespace, node: &str, state: &str) {
    let ready = json!({
        "type": "Ready",
        "status": state,
        "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now()),
    });
    ns.sandbox.api.patch(
        &format!("{NODES}/{node}/status"),
        &json!({"status": {"conditions": [ready]}}),
    );
}

/// Adds a node, and on it a pod of the same name that tolerates every taint for [`PERIOD`].
fn add_node_with_pod(ns: &Namespace, name: &str) {
    let toleration =
        json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": PERIOD.as_secs()});
    ns.sandbox.api.post(NODES, &object("Node", name));
    ns.sandbox.api.post(
        &ns.path("pods"),
        &idle_pod(name).spec(json!({"nodeName": name, "tolerations": [toleration]})),
    );
}

fn set_taint(ns: &Namespace, node: &str, key: &str, added: &str) {
    let taint = json!({"key": key, "effect": "NoExecute", "timeAdded": added});
    ns.sandbox.api.patch(
        &format!("{NODES}/{node}"),
        &json!({"spec": {"taints": [taint]}}),
    );
}

/// Stops the API server for `length`, and returns the moment at which it went on.
fn freeze_api_server(ns: &Namespace, length: Duration) -> Instant {
    let frozen = ns.sandbox.freeze("apiserver");
    // This sleep is the outage itself.
    std::thread::sleep(length);
    let thaw = Instant::now();
    drop(frozen);
    thaw
}

pub fn a_frozen_api_server_uses_up_no_grace_period_and_no_toleration(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    restart_controllers(
        sandbox,
        "ours",
        &[&format!(
            "--node-monitor-grace-period={}s",
            PERIOD.as_secs()
        )],
    );
    add_node_with_pod(ns, "quiet");
    let node = sandbox.api.history_of(NODES, "quiet");
    let pod = ns.history("quiet");
    set_taint(ns, "quiet", "example.com/repair", "2020-01-01T00:00:00Z");
    report(ns, "quiet", "True");
    node.wait("the controllers to have seen it", |node| node.is("Ready"));
    let thaw = freeze_api_server(ns, PERIOD + Duration::from_secs(1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            node.wait("the node to be marked lost", |node| {
                node.condition("Ready")["status"] == "Unknown"
            });
            assert!(
                thaw.elapsed() >= PERIOD,
                "it was marked lost {:?} after the thaw",
                thaw.elapsed()
            );
        });
        pod.wait("the eviction", |pod| !is_alive(pod));
        assert!(
            thaw.elapsed() >= PERIOD,
            "it was evicted {:?} after the thaw",
            thaw.elapsed()
        );
    });
}

/// With this grace period, an outage is noticed only after 12 seconds.
pub fn a_toleration_that_ends_before_an_outage_is_noticed_starts_over_too(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    restart_controllers(sandbox, "ours", &["--node-monitor-grace-period=32s"]);
    add_node_with_pod(ns, "late");
    let node = sandbox.api.history_of(NODES, "late");
    let pod = ns.history("late");
    report(ns, "late", "True");
    node.wait("the controllers to have seen it", |node| {
        node.is("Ready") && node["spec"]["taints"].is_null()
    });
    set_taint(ns, "late", "example.com/repair", "2020-01-01T00:00:00Z");
    // The controllers answer a cordon with a taint, which shows that they have seen the first taint
    // too.
    ns.kubectl(&["cordon", "late"]);
    node.wait("the cordon's taint", |node| {
        node["spec"]["taints"].items().len() == 2
    });
    let thaw = freeze_api_server(ns, Duration::from_secs(13));
    pod.wait("the eviction", |pod| !is_alive(pod));
    assert!(
        thaw.elapsed() >= PERIOD,
        "it was evicted {:?} after the thaw",
        thaw.elapsed()
    );
    ns.kubectl(&["delete", "node/late"]);
}

/// A broken webhook makes each write of one node's status fail with a server error, as it would in
/// an outage.
pub fn a_node_that_cannot_be_written_holds_up_no_eviction(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    restart_controllers(
        sandbox,
        "ours",
        &[
            "--node-monitor-grace-period=2s",
            "--node-startup-grace-period=2s",
        ],
    );
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["nodes/status"],
        "operations": ["UPDATE"],
    });
    let hook = json!({
        "name": "broken.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": [rule],
        "objectSelector": {"matchLabels": {"odd": "true"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    api.post(
        hooks,
        &json!({"metadata": {"name": "broken"}, "webhooks": [hook]}),
    );
    api.post(
        NODES,
        &object("Node", "odd").metadata(json!({"labels": {"odd": "true"}})),
    );
    eventually("the webhook to be in force", || {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let path = format!("{NODES}/odd/status");
        block_on(
            api.client
                .patch::<Value>(&path, plimsoll_api::Patch::Strategic, &ready),
        )
        .err()
    });
    add_node_with_pod(ns, "other");
    let pod = ns.history("other");
    set_taint(ns, "other", "example.com/repair", "2020-01-01T00:00:00Z");
    pod.wait("the eviction", |pod| !is_alive(pod));
    ns.kubectl(&[
        "delete",
        "validatingwebhookconfiguration/broken",
        "node/odd",
        "node/other",
    ]);
}

pub fn a_new_leader_starts_tolerations_over_and_spares_a_failed_zone(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    sandbox.kill("controllers");
    for (name, state) in [
        ("healthy", "True"),
        ("lost-1", "Unknown"),
        ("lost-2", "Unknown"),
        ("lost-3", "Unknown"),
    ] {
        add_node_with_pod(ns, name);
        report(ns, name, state);
    }
    set_taint(ns, "healthy", "example.com/repair", "2020-01-01T00:00:00Z");
    set_taint(
        ns,
        "lost-1",
        "node.kubernetes.io/unreachable",
        "2020-01-01T00:00:00Z",
    );
    let pod = ns.history("healthy");
    let start = Instant::now();
    restart_controllers(sandbox, "ours", &["--node-monitor-grace-period=1h"]);
    pod.wait("the eviction", |pod| !is_alive(pod));
    assert!(
        start.elapsed() >= PERIOD,
        "it was evicted {:?} after the start",
        start.elapsed()
    );
    // Most of a small zone has failed, so none of its nodes is to lose its pods.
    sandbox
        .api
        .wait(NODES, "lost-1", "the eviction to be called off", |node| {
            node["spec"]["taints"]
                .items()
                .iter()
                .all(|taint| taint["effect"] != "NoExecute")
        });
}
