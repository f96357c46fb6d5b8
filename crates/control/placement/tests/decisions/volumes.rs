//! What claims demand of a node.

use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim};
use plimsoll_placement::storage::{Capacity, Class, CsiDriver, CsiNode};
use serde_json::{Value, json};

use crate::world::{World, node, pod, set};

fn world() -> World {
    let zoned = |name| {
        set(
            node(name, 4),
            "metadata/labels",
            json!({"topology.kubernetes.io/zone": name}),
        )
    };
    let mut world = World::new(["a", "b"].map(zoned));
    for (name, provisioner) in [
        ("local", "kubernetes.io/no-provisioner"),
        ("cloud", "disks"),
    ] {
        let mode = "WaitForFirstConsumer";
        world.add::<Class>(json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode}));
    }
    world
}

fn user(name: &str, claims: &[&str]) -> Value {
    let volumes = claims
        .iter()
        .map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    set(pod(name, 0), "spec/volumes", volumes.collect())
}

fn claim(name: &str, class: &str, size: &str) -> Value {
    let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
    json!({"metadata": {"namespace": "a", "name": name, "uid": name}, "spec": spec})
}

fn bound(name: &str) -> Value {
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
    set(
        set(claim(name, "", "1Gi"), "spec/volumeName", json!(name)),
        "metadata/annotations",
        annotations,
    )
}

fn volume(name: &str, node: &str, size: &str) -> Value {
    let terms =
        json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
    let spec = json!({
        "storageClassName": "local", "capacity": {"storage": size}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        "csi": {"driver": "disks", "volumeHandle": name},
    });
    json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}})
}

#[track_caller]
fn refuses(world: &mut World, pod: &Value, words: &str) {
    let message = world.place(pod).unwrap_err();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_claim_that_is_of_no_use_anywhere_is_named() {
    let mut world = world();
    refuses(
        &mut world,
        &user("p", &["data"]),
        "0/2 nodes are available: persistentvolumeclaim \"data\" not found.",
    );
    world.add::<PersistentVolumeClaim>(claim("data", "", "1Gi"));
    refuses(
        &mut world,
        &user("p", &["data"]),
        "pod has unbound immediate PersistentVolumeClaims",
    );
    let own = set(
        pod("p", 0),
        "spec/volumes",
        json!([{"name": "scratch", "ephemeral": {}}]),
    );
    refuses(
        &mut world,
        &own,
        "to create the persistentvolumeclaim \"p-scratch\"",
    );
    world.add::<PersistentVolumeClaim>(claim("p-scratch", "cloud", "1Gi"));
    refuses(&mut world, &own, "pod is not owner");
    let owners = json!([{"uid": "p", "controller": true}]);
    world.add::<PersistentVolumeClaim>(set(
        claim("p-scratch", "cloud", "1Gi"),
        "metadata/ownerReferences",
        owners,
    ));
    assert_eq!(
        world.place(&own).unwrap().reservations[0].claim,
        "p-scratch"
    );
}

#[test]
fn a_bound_claim_ties_the_pod_by_affinity_and_by_zone() {
    let mut world = world();
    world.add::<PersistentVolumeClaim>(bound("data"));
    world.add::<PersistentVolume>(volume("data", "b", "1Gi"));
    assert_eq!(world.node_for(&user("p", &["data"])), "b");
    let labels = json!({"failure-domain.beta.kubernetes.io/zone": "a__c"});
    world.add::<PersistentVolume>(set(volume("data", "b", "1Gi"), "metadata/labels", labels));
    let both = "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had no \
                available volume zone";
    refuses(&mut world, &user("q", &["data"]), both);
}

#[test]
fn waiting_claims_get_the_smallest_volumes_of_one_node_and_each_only_once() {
    let mut world = world();
    for (name, node, size) in [
        ("a2", "a", "2Gi"),
        ("b9", "b", "9Gi"),
        ("b5", "b", "5Gi"),
        ("b1", "b", "1Gi"),
    ] {
        world.add::<PersistentVolume>(volume(name, node, size));
    }
    for (name, size) in [
        ("small", "1Gi"),
        ("large", "4Gi"),
        ("next", "4Gi"),
        ("last", "4Gi"),
    ] {
        world.add::<PersistentVolumeClaim>(claim(name, "local", size));
    }
    let mut volumes = |claims| {
        let reservations = world
            .place(&user(&format!("{claims:?}"), claims))
            .unwrap()
            .reservations;
        reservations
            .into_iter()
            .map(|reservation| reservation.volume.unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(volumes(&["large", "small"][..]), ["b1", "b5"]);
    assert_eq!(volumes(&["next"]), ["b9"]);
    refuses(
        &mut world,
        &user("p", &["last"]),
        "2 node(s) didn't find available persistent volumes to bind",
    );
}

#[test]
fn provisioning_needs_capacity_and_holds_later_users_to_its_node() {
    let mut world = world();
    world.add::<PersistentVolumeClaim>(claim("data", "cloud", "5Gi"));
    world.add::<CsiDriver>(
        json!({"metadata": {"name": "disks"}, "spec": {"storageCapacity": true}}),
    );
    let pool = |zone: &str, size: &str| {
        let topology = json!({"matchLabels": {"topology.kubernetes.io/zone": zone}});
        json!({"metadata": {"name": zone}, "storageClassName": "cloud", "nodeTopology": topology, "capacity": size})
    };
    world.add::<Capacity>(pool("a", "1Gi"));
    refuses(
        &mut world,
        &user("p", &["data"]),
        "2 node(s) did not have enough free storage",
    );
    world.add::<Capacity>(pool("b", "9Gi"));
    assert_eq!(world.node_for(&user("p", &["data"])), "b");
    world.add::<Capacity>(pool("a", "9Gi"));
    assert_eq!(world.node_for(&user("q", &["data"])), "b");
}

#[test]
fn attachments_are_limited_and_some_claims_and_disks_are_not_shared() {
    let mut world = world();
    let drivers = json!([{"name": "disks", "allocatable": {"count": 1}}]);
    world.add::<CsiNode>(json!({"metadata": {"name": "a"}, "spec": {"drivers": drivers}}));
    for name in ["one", "two"] {
        world.add::<PersistentVolumeClaim>(bound(name));
        world.add::<PersistentVolume>(volume(name, "a", "1Gi"));
    }
    assert_eq!(
        [
            world.node_for(&user("p", &["one"])),
            world.node_for(&user("q", &["one"]))
        ],
        ["a", "a"]
    );
    refuses(
        &mut world,
        &user("r", &["two"]),
        "1 node(s) exceed max volume count",
    );
    world.add::<PersistentVolumeClaim>(set(
        bound("one"),
        "spec/accessModes",
        json!(["ReadWriteOncePod"]),
    ));
    refuses(
        &mut world,
        &user("r", &["one"]),
        "already in-use by another pod",
    );
    let direct = |name| {
        set(
            pod(name, 0),
            "spec/volumes",
            json!([{"name": "disk", "iscsi": {"iqn": "x"}}]),
        )
    };
    assert_ne!(world.node_for(&direct("s")), world.node_for(&direct("t")));
    refuses(&mut world, &direct("u"), "2 node(s) had no available disk");
}
