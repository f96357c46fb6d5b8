//! Nodes that fall silent. They are only objects, whose Leases the test renews.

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
    ];
    restart(
        sandbox,
        "ours",
        &[&flags[..], &["--terminated-pod-gc-threshold=1"]].concat(),
    );
    let report = |name: &str| {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now())});
        api.patch(
            &format!("{NODES}/{name}/status"),
            &json!({"status": {"conditions": [ready]}}),
        );
    };
    let tenant = |name: &str, node: &str| {
        let toleration =
            json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
        api.post(
            &ns.path("pods"),
            &idle_pod(name).spec(json!({"nodeName": node, "tolerations": [toleration]})),
        );
        api.patch(
            &ns.path(&format!("pods/{name}/status")),
            &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        );
    };
    for name in NAMES {
        api.post(NODES, &object("Node", name));
        api.post(LEASES, &json!({"metadata": {"name": name}}));
        report(name);
        tenant(name, name);
    }
    tenant("homeless", "gone");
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
    let (alive, nodes, pods) = (Mutex::new(Some(&NAMES[..])), api.history(NODES), ns.pods());
    let beat = |names: Option<&'static [&'static str]>| *alive.lock().unwrap() = names;
    let are_silent = |count: usize| {
        nodes.wait_all(&format!("{count} unreachable nodes"), |all| {
            all.iter().filter(|it| has_taint(it, "NoSchedule")).count() == count
        })
    };
    let story = || {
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

        // Four of five is a fault of the network's, more likely than of the nodes.
        beat(Some(&NAMES[..1]));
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

        beat(Some(&NAMES[..4]));
        NAMES[1..4].iter().for_each(|name| report(name));
        are_silent(1);
        let evicted = pods.wait("an eviction", |pod| pod.name() == "n4" && !is_alive(pod));
        assert_eq!(
            evicted.condition("DisruptionTarget")["reason"],
            "DeletionByTaintManager"
        );
        assert!(NAMES[..4].iter().all(|name| is_alive(&ns.pod(name))));

        // With no node left, there is nowhere for a pod to go.
        beat(Some(&[]));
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
                names
                    .iter()
                    .for_each(|name| drop(api.patch(&format!("{LEASES}/{name}"), &renewal)));
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        let outcome = scope.spawn(story).join();
        beat(None);
        outcome.unwrap();
    });
}
