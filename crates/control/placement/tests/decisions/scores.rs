//! Which of the nodes that fit a pod gets.

use std::collections::BTreeMap;

use plimsoll_placement::catalog::{ReplicaSet, Service};
use plimsoll_placement::{Profile, Strategy};
use serde_json::{Value, json};

use crate::world::{World, node, pod, set};

fn counts(world: &mut World, pods: usize, make: impl Fn(&str) -> Value) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    (0..pods).for_each(|number| {
        *counts
            .entry(world.node_for(&make(&format!("p{number}"))))
            .or_default() += 1
    });
    counts.into_values().collect()
}

#[test]
fn pods_without_requests_even_out_however_full_the_nodes_are() {
    let mut world = World::new((0..10).map(|number| node(&format!("n{number}"), 2)));
    (0..100).for_each(|number| world.put(&pod(&format!("old{number}"), 0), "n0"));
    assert_eq!(
        counts(&mut world, 1150, |name| pod(name, 0)),
        [25, 125, 125, 125, 125, 125, 125, 125, 125, 125]
    );
}

#[test]
fn most_allocated_fills_one_node_before_the_next() {
    let profile = Profile {
        strategy: Strategy::MostAllocated,
        ..Profile::default()
    };
    let requests = json!({"cpu": "1", "memory": "4Gi"});
    let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
    let make = |name: &str| set(pod(name, 0), "spec/containers", containers.clone());
    assert_eq!(
        counts(
            &mut World::with(profile, [node("a", 4), node("b", 4), node("c", 4)]),
            6,
            make
        ),
        [4, 2]
    );
    assert_eq!(
        counts(
            &mut World::new([node("a", 4), node("b", 4), node("c", 4)]),
            6,
            make
        ),
        [2, 2, 2]
    );
}

/// Where a pod goes if `busy` is a little fuller than `idle`.
fn choice(idle: Value, busy: Value, pod: Value) -> String {
    let mut world = World::new([idle, busy]);
    world.put(
        &set(
            crate::world::pod("friend", 1),
            "metadata/labels",
            json!({"app": "db"}),
        ),
        "busy",
    );
    world.node_for(&pod)
}

#[test]
fn each_preference_outweighs_a_little_more_room() {
    let (idle, busy, plain) = (node("idle", 16), node("busy", 16), pod("p", 0));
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
    let near = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"});
    for (kind, field, term) in [
        ("nodeAffinity", "preference", by_name),
        ("podAffinity", "podAffinityTerm", near),
    ] {
        let path = format!("spec/affinity/{kind}/preferredDuringSchedulingIgnoredDuringExecution");
        let fond = set(plain.clone(), &path, json!([{"weight": 1, field: term}]));
        assert_eq!(choice(idle.clone(), busy.clone(), fond), "busy", "{kind}");
    }
}

#[test]
fn the_pods_of_a_service_or_a_replica_set_spread_by_default() {
    let spread = |prepare: fn(&mut World)| {
        let mut world = World::new([node("huge", 64), node("small", 4)]);
        prepare(&mut world);
        let owners = json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
        let replica = |name: &str| set(pod(name, 0), "metadata/labels", json!({"app": "web"}));
        counts(&mut world, 8, |name| {
            set(replica(name), "metadata/ownerReferences", owners.clone())
        })
    };
    fn web(selector: Value) -> Value {
        json!({"metadata": {"namespace": "a", "name": "web"}, "spec": {"selector": selector}})
    }
    assert_eq!(spread(|_| {}), [8]);
    assert_eq!(
        spread(|world| world.add::<Service>(web(json!({"app": "web"})))),
        [4, 4]
    );
    assert_eq!(
        spread(|world| world.add::<ReplicaSet>(web(json!({"matchLabels": {"app": "web"}})))),
        [4, 4]
    );
}

#[test]
fn overhead_counts_and_the_message_is_upstreams() {
    let mut world = World::new([
        node("a", 1),
        node("b", 1),
        set(node("c", 8), "spec/unschedulable", json!(true)),
    ]);
    let message = "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu.";
    assert_eq!(
        world.place(&set(pod("p", 1), "spec/overhead", json!({"cpu": "1m"}))),
        Err(message.into())
    );
}
