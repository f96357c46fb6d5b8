//! Nodes whose heartbeats stop. They are only objects, whose Leases the test renews.

use std::sync::Mutex;
use std::time::Duration;

use super::support::*;
use crate::harness::*;

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const NAMES: [&str; 5] = ["n0", "n1", "n2", "n3", "n4"];

fn has_taint(node: &Value, effect: &str) -> bool {
    node["spec"]["taints"]
        .items()
        .iter()
        .any(|it| it["key"] == "node.kubernetes.io/unreachable" && it["effect"] == effect)
}

/// Reports a node as Ready, as its agent would.
fn report_ready(api: &Api, name: &str) {
    let ready = json!({
        "type": "Ready",
        "status": "True",
        "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now()),
    });
    api.patch(
        &format!("{NODES}/{name}/status"),
        &json!({"status": {"conditions": [ready]}}),
    );
}

/// Adds a Ready pod to a node. It tolerates every NoExecute taint for one second.
fn add_ready_pod(ns: &Namespace, name: &str, node: &str) {
    let api = &ns.sandbox.api;
    let toleration = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    api.post(
        &ns.path("pods"),
        &idle_pod(name).spec(json!({"nodeName": node, "tolerations": [toleration]})),
    );
    api.patch(
        &ns.path(&format!("pods/{name}/status")),
        &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
}

pub fn start_without_a_real_node() -> Sandbox {
    let sandbox = Sandbox::builder().start();
    for part in ["node", "proxy", "dns", "metrics", "containerd"] {
        sandbox.kill(part);
    }
    sandbox.kubectl(&["delete", "node", NODE]);
    sandbox
}

pub fn one_lost_node_loses_its_pods_and_many_keep_theirs(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let api = &sandbox.api;
    let flags = [
        "--node-monitor-grace-period=8s",
        "--node-eviction-rate=10",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.200.0.0/16,fd00::/48",
        "--terminated-pod-gc-threshold=1",
    ];
    restart_controllers(sandbox, "ours", &flags);
    add_nodes_and_pods(ns);
    let alive = Mutex::new(Some(&NAMES[..]));
    let nodes = api.history(NODES);
    let pods = ns.pods();
    let renew_only = |names: Option<&'static [&'static str]>| *alive.lock().unwrap() = names;
    let are_silent = |count: usize| {
        nodes.wait_all(&format!("{count} unreachable nodes"), |all| {
            all.iter().filter(|it| has_taint(it, "NoSchedule")).count() == count
        })
    };
    let scenario = || {
        let ranges = nodes.wait_all("ranges and no taints", |all| {
            all.iter().all(|it| {
                it["spec"]["podCIDRs"].items().len() == 2 && it["spec"]["taints"].is_null()
            })
        });
        assert_eq!(
            ranges
                .iter()
                .flat_map(|it| it["spec"]["podCIDRs"].items())
                .map(ObjectExt::text)
                .collect::<std::collections::HashSet<_>>()
                .len(),
            10
        );

        // When four of five nodes are lost, the network is the likelier cause, so no pod is
        // evicted.
        renew_only(Some(&NAMES[..1]));
        are_silent(4);
        pods.wait_all("their pods to be unready", |all| {
            all.iter()
                .filter(|it| it.name().starts_with('n') && it.is("Ready"))
                .count()
                == 1
        });
        pods.wait_all(
            "the pod of a node that doesn't exist, and an ended one, to go",
            |all| all.len() == NAMES.len() + 1,
        );
        assert!(
            !nodes
                .versions()
                .iter()
                .any(|node| has_taint(node, "NoExecute"))
        );

        renew_only(Some(&NAMES[..4]));
        for name in &NAMES[1..4] {
            report_ready(api, name);
        }
        are_silent(1);
        let evicted = pods.wait("an eviction", |pod| pod.name() == "n4" && !is_alive(pod));
        assert_eq!(
            evicted.condition("DisruptionTarget")["reason"],
            "DeletionByTaintManager"
        );
        assert!(NAMES[..4].iter().all(|name| is_alive(&ns.pod(name))));

        // With no node left, there is nowhere for a pod to go.
        renew_only(Some(&[]));
        are_silent(5);
        nodes.wait_all("all eviction to stop", |all| {
            !all.iter().any(|node| has_taint(node, "NoExecute"))
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(names) = { *alive.lock().unwrap() } {
                let renewal =
                    json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
                for name in names {
                    api.patch(&format!("{LEASES}/{name}"), &renewal);
                }
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        let outcome = scope.spawn(scenario).join();
        renew_only(None);
        outcome.unwrap();
    });
}

/// Adds five nodes with a pod each, a pod on a node that doesn't exist, and two pods that have
/// ended.
fn add_nodes_and_pods(ns: &Namespace) {
    let api = &ns.sandbox.api;
    for name in NAMES {
        api.post(NODES, &object("Node", name));
        api.post(LEASES, &json!({"metadata": {"name": name}}));
        report_ready(api, name);
        add_ready_pod(ns, name, name);
    }
    add_ready_pod(ns, "homeless", "gone");
    for name in ["ended-1", "ended-2"] {
        api.post(
            &ns.path("pods"),
            &idle_pod(name).spec(json!({"schedulerName": "none"})),
        );
        api.patch(
            &ns.path(&format!("pods/{name}/status")),
            &json!({"status": {"phase": "Succeeded"}}),
        );
    }
}
