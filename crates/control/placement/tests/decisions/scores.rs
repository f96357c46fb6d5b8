//! Which of the feasible nodes a pod gets.

use std::collections::BTreeMap;

use plimsoll_placement::objects::{ReplicaSet, Service};
use plimsoll_placement::{SchedulerProfile, ScoringStrategy};
use serde_json::{Value, json};

use crate::fixtures::{TestCluster, node, pod, set};

/// Schedules this many pods, and returns how many each node got, in order of the nodes' names.
fn counts(cluster: &mut TestCluster, pods: usize, make: impl Fn(&str) -> Value) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for number in 0..pods {
        let node = cluster.node_for(&make(&format!("p{number}")));
        *counts.entry(node).or_default() += 1;
    }
    counts.into_values().collect()
}

#[test]
fn pods_without_requests_even_out_however_full_the_nodes_are() {
    let mut cluster = TestCluster::new((0..10).map(|number| node(&format!("n{number}"), 2)));
    for number in 0..100 {
        cluster.put(&pod(&format!("old{number}"), 0), "n0");
    }
    assert_eq!(
        counts(&mut cluster, 1150, |name| pod(name, 0)),
        [25, 125, 125, 125, 125, 125, 125, 125, 125, 125]
    );
}

#[test]
fn most_allocated_fills_one_node_before_the_next() {
    let profile = SchedulerProfile {
        scoring_strategy: ScoringStrategy::MostAllocated,
        ..SchedulerProfile::default()
    };
    let requests = json!({"cpu": "1", "memory": "4Gi"});
    let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
    let make = |name: &str| set(pod(name, 0), "spec/containers", containers.clone());
    assert_eq!(
        counts(
            &mut TestCluster::with(profile, [node("a", 4), node("b", 4), node("c", 4)]),
            6,
            make
        ),
        [4, 2]
    );
    assert_eq!(
        counts(
            &mut TestCluster::new([node("a", 4), node("b", 4), node("c", 4)]),
            6,
            make
        ),
        [2, 2, 2]
    );
}

/// Returns where a pod goes if `busy` has one small pod with the label `app=db`.
fn choice(idle: Value, busy: Value, pod: Value) -> String {
    let mut cluster = TestCluster::new([idle, busy]);
    cluster.put(
        &set(
            crate::fixtures::pod("friend", 1),
            "metadata/labels",
            json!({"app": "db"}),
        ),
        "busy",
    );
    cluster.node_for(&pod)
}

#[test]
fn each_preference_outweighs_a_little_more_room() {
    let idle = node("idle", 16);
    let busy = node("busy", 16);
    let plain = pod("p", 0);
    assert_eq!(choice(idle.clone(), busy.clone(), plain.clone()), "idle");
    let tainted = set(
        idle.clone(),
        "spec/taints",
        json!([{"key": "k", "effect": "PreferNoSchedule"}]),
    );
    assert_eq!(choice(tainted, busy.clone(), plain.clone()), "busy");
    let images = json!([{"names": ["web:latest"], "sizeBytes": 900 << 20}]);
    assert_eq!(
        choice(
            idle.clone(),
            set(busy.clone(), "status/images", images),
            plain.clone()
        ),
        "busy"
    );
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["busy"]}]});
    let near = json!({
        "labelSelector": {"matchLabels": {"app": "db"}},
        "topologyKey": "kubernetes.io/hostname",
    });
    for (kind, field, term) in [
        ("nodeAffinity", "preference", by_name),
        ("podAffinity", "podAffinityTerm", near),
    ] {
        let path = format!("spec/affinity/{kind}/preferredDuringSchedulingIgnoredDuringExecution");
        let with_preference = set(plain.clone(), &path, json!([{"weight": 1, field: term}]));
        assert_eq!(
            choice(idle.clone(), busy.clone(), with_preference),
            "busy",
            "{kind}"
        );
    }
}

#[test]
fn the_pods_of_a_service_or_a_replica_set_spread_by_default() {
    let spread = |prepare: fn(&mut TestCluster)| {
        let mut cluster = TestCluster::new([node("huge", 64), node("small", 4)]);
        prepare(&mut cluster);
        let owners = json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
        let replica = |name: &str| set(pod(name, 0), "metadata/labels", json!({"app": "web"}));
        counts(&mut cluster, 8, |name| {
            set(replica(name), "metadata/ownerReferences", owners.clone())
        })
    };
    fn web(selector: Value) -> Value {
        json!({"metadata": {"namespace": "a", "name": "web"}, "spec": {"selector": selector}})
    }
    assert_eq!(spread(|_| {}), [8]);
    assert_eq!(
        spread(|cluster| cluster.add::<Service>(web(json!({"app": "web"})))),
        [4, 4]
    );
    assert_eq!(
        spread(|cluster| cluster.add::<ReplicaSet>(web(json!({"matchLabels": {"app": "web"}})))),
        [4, 4]
    );
}

#[test]
fn overhead_counts_and_the_message_is_upstreams() {
    let mut cluster = TestCluster::new([
        node("a", 1),
        node("b", 1),
        set(node("c", 8), "spec/unschedulable", json!(true)),
    ]);
    let message = "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu.";
    assert_eq!(
        cluster.place(&set(pod("p", 1), "spec/overhead", json!({"cpu": "1m"}))),
        Err(message.into())
    );
}
