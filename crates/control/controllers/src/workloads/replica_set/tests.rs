//! Tests of the ReplicaSet's plan.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::plan::{Failure, Inputs, Plan, Topology, belongs_to, plan, status};
use crate::cache::resource::{NODES, REPLICA_SETS, REPLICATION_CONTROLLERS};
use crate::cache::{Object, Typed};
use crate::testing::{self, NOW, with, written};
use crate::views::replica_set::ReplicaSet;
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::fixtures::{describe, names, pod, template};

const REJECTED: &str = "Pod was rejected: Node didn't have enough resource";

fn set(replicas: i64, changes: Value) -> Typed<ReplicaSet> {
    let whole = json!({
        "metadata": {"name": "web", "uid": "set", "generation": 2},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template("a"),
        },
    });
    testing::typed(REPLICA_SETS, &with(whole, changes))
}

/// A pod that was created `age` seconds ago, and isn't ready.
fn aged(name: &str, age: i64, phase: &str, message: &str) -> Rc<Object> {
    let changes = json!({
        "metadata": {"creationTimestamp": NOW.plus_seconds(-age)},
        "status": {"phase": phase, "reason": "OutOfcpu", "message": message, "conditions": null},
    });
    pod(name, changes)
}

/// The plan, `waited` seconds after one for the same objects.
fn plan_after(waited: u64, set: &Typed<ReplicaSet>, pods: &[Rc<Object>]) -> Plan {
    let inputs = Inputs {
        set,
        pods,
        topology: &Topology::default(),
    };
    let mut backoff = FailedPodBackoff::default();
    let start = Instant::now();
    plan(&inputs, &mut backoff, NOW, start);
    let later = start + Duration::from_secs(waited);
    plan(&inputs, &mut backoff, NOW, later)
}

#[test]
fn active_pods_are_brought_to_the_desired_number() {
    let deleted = json!({"metadata": {"deletionTimestamp": NOW}});
    let pods = [
        pod("ready", json!({})),
        aged("pending", 5, "Pending", ""),
        aged("done", 5, "Succeeded", ""),
        pod("terminating", deleted.clone()),
    ];
    for (case, set, create, delete) in [
        ("settled", set(2, json!({})), 0, ""),
        ("too few", set(5, json!({})), 3, ""),
        ("far too few", set(9000, json!({})), 500, ""),
        ("too many", set(1, json!({})), 0, "pending"),
        ("scaled to zero", set(0, json!({})), 0, "pending ready"),
        ("being deleted", set(5, deleted.clone()), 0, ""),
        ("being deleted at zero", set(0, deleted), 0, ""),
    ] {
        let plan = plan_after(0, &set, &pods);
        assert_eq!(plan.create, create, "{case}");
        assert_eq!(names(&plan.delete), delete, "{case}");
    }
}

#[test]
fn a_scale_down_takes_from_the_fullest_zone() {
    let pods = ["a", "b", "c"].map(|name| pod(name, json!({"spec": {"nodeName": name}})));
    let node = |(name, zone): (&str, &str)| {
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": zone}});
        let node = testing::object(NODES, &json!({"metadata": metadata}));
        (name.into(), node)
    };
    let topology = Topology {
        related_pods: vec![pod("other", json!({"spec": {"nodeName": "a"}}))],
        nodes: [("a", "x"), ("b", "x"), ("c", "y")].map(node).into(),
    };
    let inputs = Inputs {
        set: &set(2, json!({})),
        pods: &pods,
        topology: &topology,
    };
    let plan = plan(&inputs, &mut Default::default(), NOW, Instant::now());
    assert_eq!(names(&plan.delete), "a");
}

#[test]
fn after_a_rejection_one_pod_at_a_time_is_tried() {
    let rejected = |age| aged("rejected", age, "Failed", REJECTED);
    let retry = |age, phase| vec![rejected(20), aged("retry", age, phase, "")];
    // Each case: the pods, the seconds waited, the pods to create, and the seconds until a requeue.
    for (case, pods, waited, create, requeue) in [
        ("in back-off", vec![rejected(20)], 0, 0, Some(580)),
        ("after back-off", vec![rejected(20)], 1, 1, Some(580)),
        ("a retry is pending", retry(5, "Pending"), 1, 0, Some(10)),
        ("a retry has lasted", retry(15, "Pending"), 0, 2, None),
        ("a retry runs", retry(5, "Running"), 0, 2, None),
        ("long ago", vec![rejected(600)], 0, 3, None),
    ] {
        let plan = plan_after(waited, &set(3, json!({})), &pods);
        assert_eq!(plan.create, create, "{case}");
        let requeue_in = plan.requeue_at.map(|time| time.seconds_since(NOW));
        assert_eq!(requeue_in, requeue, "{case}");
        let message = requeue.map(|_| format!("Pod rejected was rejected: OutOfcpu: {REJECTED}"));
        assert_eq!(plan.failure.map(|it| it.message), message, "{case}");
    }
    let enough = [pod("ready", json!({})), rejected(20)];
    assert!(plan_after(0, &set(1, json!({})), &enough).failure.is_none());
}

#[test]
fn only_pods_that_a_node_rejected_are_cleared_away() {
    let evicted = "The node was low on resource: memory.";
    for (message, expected) in [(REJECTED, "b a"), (evicted, "")] {
        let pods = ["a", "b", "c", "d", "e"].map(|name| aged(name, 5, "Failed", message));
        let plan = plan_after(0, &set(1, json!({})), &pods);
        assert_eq!(names(&plan.delete), expected);
    }
}

#[test]
fn a_pod_that_has_terminated_is_kept_but_never_adopted() {
    let set = set(1, json!({})).object;
    let failed = json!({"status": {"phase": "Failed"}});
    let owned = json!({"metadata": {"ownerReferences": [set.controller_reference()]}});
    assert!(!belongs_to(&set, &pod("orphan", failed.clone())));
    let own = with(failed, owned);
    assert!(belongs_to(&set, &pod("own", own.clone())));
    let relabelled = with(own, json!({"metadata": {"labels": {"app": "stray"}}}));
    assert!(belongs_to(&set, &pod("relabelled", relabelled)));
}

#[test]
fn the_status_counts_active_pods_and_then_settles() {
    let spec = json!({
        "minReadySeconds": 10,
        "template": {"metadata": {"labels": {"tier": "front"}}},
    });
    let set = set(3, json!({"spec": spec}));
    let just_ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": NOW});
    let pods = [
        pod("old", json!({"metadata": {"labels": {"tier": "front"}}})),
        pod("new", json!({"status": {"conditions": [just_ready]}})),
        aged("pending", 5, "Pending", ""),
        aged("failed", 5, "Failed", ""),
    ];
    let planned = status(&set, &pods, None, false, NOW);
    assert_eq!(planned.requeue_at, Some(NOW.plus_seconds(11)));
    let stored = written(&planned.update.unwrap());
    let expected = json!({
        "observedGeneration": 2,
        "replicas": 3,
        "fullyLabeledReplicas": 1,
        "readyReplicas": 2,
        "availableReplicas": 1,
        "terminatingReplicas": 0,
    });
    assert_eq!(stored["status"], expected);
    let set = testing::typed(REPLICA_SETS, &stored);
    assert_eq!(status(&set, &pods, None, false, NOW).update, None);

    let failure = Failure {
        reason: "FailedCreate",
        message: "no quota".into(),
    };
    let failing = status(&set, &pods, Some(failure), false, NOW)
        .update
        .unwrap();
    let conditions = &failing.wanted.status.conditions;
    assert_eq!(describe(conditions, "ReplicaFailure"), "True FailedCreate");
    let set = testing::typed(REPLICA_SETS, &written(&failing));
    let recovered = status(&set, &pods, None, false, NOW).update.unwrap();
    assert!(recovered.wanted.status.conditions.is_empty());
}

#[test]
fn terminating_pods_are_counted_but_cause_no_write_that_the_server_would_drop() {
    let deleted = |name, labels: Value, phase| {
        let metadata = json!({"deletionTimestamp": NOW, "labels": labels});
        pod(
            name,
            json!({"metadata": metadata, "status": {"phase": phase}}),
        )
    };
    let pods = [
        deleted("stopping", json!({}), "Running"),
        deleted("stopped", json!({}), "Succeeded"),
        deleted("relabelled", json!({"app": "other"}), "Running"),
    ];
    for (case, observed, stored, server_keeps, expected) in [
        ("it may be dropped", 2, None, false, None),
        ("a write is due anyway", 1, None, false, Some(1)),
        ("another set kept it", 2, None, true, Some(1)),
        ("this set has it", 2, Some(0), false, Some(1)),
        ("it is up to date", 2, Some(1), true, None),
    ] {
        let old = json!({"observedGeneration": observed, "terminatingReplicas": stored});
        let set = set(0, json!({"status": old}));
        let update = status(&set, &pods, None, server_keeps, NOW).update;
        let count = update.map(|it| written(&it)["status"]["terminatingReplicas"].take());
        assert_eq!(count, expected.map(Value::from), "{case}");
    }

    let whole = json!({"metadata": {"generation": 2}, "spec": {"selector": {"app": "web"}}});
    let controller = testing::typed(REPLICATION_CONTROLLERS, &whole);
    let update = status(&controller, &pods, None, true, NOW).update.unwrap();
    assert_eq!(written(&update)["status"], json!({"observedGeneration": 2}));
}
