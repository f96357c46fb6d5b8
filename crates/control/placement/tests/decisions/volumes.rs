//! How a pod's claims limit its nodes, and which volumes they get.

use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim};
use plimsoll_placement::objects::{CsiDriver, CsiNode, CsiStorageCapacity, StorageClass};
use serde_json::{Value, json};

use crate::fixtures::{TestCluster, node, pod, set};

/// Two nodes, each in a zone of its name, with a class for local volumes and one that provisions.
fn cluster() -> TestCluster {
    let zoned = |name| {
        set(
            node(name, 4),
            "metadata/labels",
            json!({"topology.kubernetes.io/zone": name}),
        )
    };
    let mut cluster = TestCluster::new(["a", "b"].map(zoned));
    for (name, provisioner) in [
        ("local", "kubernetes.io/no-provisioner"),
        ("cloud", "disks"),
    ] {
        cluster.add::<StorageClass>(json!({
            "metadata": {"name": name},
            "provisioner": provisioner,
            "volumeBindingMode": "WaitForFirstConsumer",
        }));
    }
    cluster
}

fn pod_with_claims(name: &str, claims: &[&str]) -> Value {
    let volumes = claims
        .iter()
        .map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    set(pod(name, 0), "spec/volumes", volumes.collect())
}

fn claim(name: &str, class: &str, size: &str) -> Value {
    let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
    json!({"metadata": {"namespace": "a", "name": name, "uid": name}, "spec": spec})
}

fn bound_claim(name: &str) -> Value {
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
        "storageClassName": "local",
        "capacity": {"storage": size},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        "csi": {"driver": "disks", "volumeHandle": name},
    });
    json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}})
}

#[track_caller]
fn assert_unschedulable(cluster: &mut TestCluster, pod: &Value, words: &str) {
    let message = cluster.place(pod).unwrap_err();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_claim_that_is_of_no_use_anywhere_is_named() {
    let mut cluster = cluster();
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("p", &["data"]),
        "0/2 nodes are available: persistentvolumeclaim \"data\" not found.",
    );
    cluster.add::<PersistentVolumeClaim>(claim("data", "", "1Gi"));
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("p", &["data"]),
        "pod has unbound immediate PersistentVolumeClaims",
    );
    let own = set(
        pod("p", 0),
        "spec/volumes",
        json!([{"name": "scratch", "ephemeral": {}}]),
    );
    assert_unschedulable(
        &mut cluster,
        &own,
        "to create the persistentvolumeclaim \"p-scratch\"",
    );
    cluster.add::<PersistentVolumeClaim>(claim("p-scratch", "cloud", "1Gi"));
    assert_unschedulable(&mut cluster, &own, "pod is not owner");
    let owners = json!([{"uid": "p", "controller": true}]);
    cluster.add::<PersistentVolumeClaim>(set(
        claim("p-scratch", "cloud", "1Gi"),
        "metadata/ownerReferences",
        owners,
    ));
    assert_eq!(
        cluster.place(&own).unwrap().volume_bindings[0].claim,
        "p-scratch"
    );
}

#[test]
fn a_bound_claim_ties_the_pod_by_affinity_and_by_zone() {
    let mut cluster = cluster();
    cluster.add::<PersistentVolumeClaim>(bound_claim("data"));
    cluster.add::<PersistentVolume>(volume("data", "b", "1Gi"));
    assert_eq!(cluster.node_for(&pod_with_claims("p", &["data"])), "b");
    let labels = json!({"failure-domain.beta.kubernetes.io/zone": "a__c"});
    cluster.add::<PersistentVolume>(set(volume("data", "b", "1Gi"), "metadata/labels", labels));
    let both = "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had no \
                available volume zone";
    assert_unschedulable(&mut cluster, &pod_with_claims("q", &["data"]), both);
}

#[test]
fn waiting_claims_get_the_smallest_volumes_of_one_node_and_each_only_once() {
    let mut cluster = cluster();
    for (name, node, size) in [
        ("a2", "a", "2Gi"),
        ("b9", "b", "9Gi"),
        ("b5", "b", "5Gi"),
        ("b1", "b", "1Gi"),
    ] {
        cluster.add::<PersistentVolume>(volume(name, node, size));
    }
    for (name, size) in [
        ("small", "1Gi"),
        ("large", "4Gi"),
        ("next", "4Gi"),
        ("last", "4Gi"),
    ] {
        cluster.add::<PersistentVolumeClaim>(claim(name, "local", size));
    }
    let mut volumes = |claims| {
        let volume_bindings = cluster
            .place(&pod_with_claims(&format!("{claims:?}"), claims))
            .unwrap()
            .volume_bindings;
        volume_bindings
            .into_iter()
            .map(|binding| binding.volume.unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(volumes(&["large", "small"][..]), ["b1", "b5"]);
    assert_eq!(volumes(&["next"]), ["b9"]);
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("p", &["last"]),
        "2 node(s) didn't find available persistent volumes to bind",
    );
}

#[test]
fn provisioning_needs_capacity_and_holds_later_users_to_its_node() {
    let mut cluster = cluster();
    cluster.add::<PersistentVolumeClaim>(claim("data", "cloud", "5Gi"));
    cluster.add::<CsiDriver>(
        json!({"metadata": {"name": "disks"}, "spec": {"storageCapacity": true}}),
    );
    let pool = |zone: &str, size: &str| {
        let topology = json!({"matchLabels": {"topology.kubernetes.io/zone": zone}});
        json!({
            "metadata": {"name": zone},
            "storageClassName": "cloud",
            "nodeTopology": topology,
            "capacity": size,
        })
    };
    cluster.add::<CsiStorageCapacity>(pool("a", "1Gi"));
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("p", &["data"]),
        "2 node(s) did not have enough free storage",
    );
    cluster.add::<CsiStorageCapacity>(pool("b", "9Gi"));
    assert_eq!(cluster.node_for(&pod_with_claims("p", &["data"])), "b");
    cluster.add::<CsiStorageCapacity>(pool("a", "9Gi"));
    assert_eq!(cluster.node_for(&pod_with_claims("q", &["data"])), "b");
}

#[test]
fn attachments_are_limited_and_some_claims_and_disks_are_not_shared() {
    let mut cluster = cluster();
    let drivers = json!([{"name": "disks", "allocatable": {"count": 1}}]);
    cluster.add::<CsiNode>(json!({"metadata": {"name": "a"}, "spec": {"drivers": drivers}}));
    for name in ["one", "two"] {
        cluster.add::<PersistentVolumeClaim>(bound_claim(name));
        cluster.add::<PersistentVolume>(volume(name, "a", "1Gi"));
    }
    assert_eq!(
        [
            cluster.node_for(&pod_with_claims("p", &["one"])),
            cluster.node_for(&pod_with_claims("q", &["one"]))
        ],
        ["a", "a"]
    );
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("r", &["two"]),
        "1 node(s) exceed max volume count",
    );
    cluster.add::<PersistentVolumeClaim>(set(
        bound_claim("one"),
        "spec/accessModes",
        json!(["ReadWriteOncePod"]),
    ));
    assert_unschedulable(
        &mut cluster,
        &pod_with_claims("r", &["one"]),
        "already in-use by another pod",
    );
    let direct = |name| {
        set(
            pod(name, 0),
            "spec/volumes",
            json!([{"name": "disk", "iscsi": {"iqn": "x"}}]),
        )
    };
    assert_ne!(
        cluster.node_for(&direct("s")),
        cluster.node_for(&direct("t"))
    );
    assert_unschedulable(
        &mut cluster,
        &direct("u"),
        "2 node(s) had no available disk",
    );
}

#[test]
fn a_driver_can_keep_its_pods_off_the_nodes_that_lack_it() {
    let mut cluster = cluster();
    let driver = |is_needed| {
        let spec = json!({"preventPodSchedulingIfMissing": is_needed});
        json!({"metadata": {"name": "disks"}, "spec": spec})
    };
    let installed =
        |node, driver| json!({"metadata": {"name": node}, "spec": {"drivers": [{"name": driver}]}});
    cluster.add::<CsiDriver>(driver(true));
    cluster.add::<CsiNode>(installed("a", "other"));
    cluster.add::<PersistentVolumeClaim>(claim("new", "cloud", "1Gi"));
    cluster.add::<PersistentVolumeClaim>(bound_claim("bound"));
    cluster.add::<PersistentVolume>(volume("bound", "a", "1Gi"));
    let [new, bound] = ["new", "bound"].map(|name| pod_with_claims(name, &[name]));
    for pod in [&new, &bound] {
        let words = "available: 2 disks CSI driver is not installed on the node";
        assert_unschedulable(&mut cluster, pod, words);
    }
    cluster.add::<CsiNode>(installed("b", "disks"));
    assert_eq!(cluster.node_for(&new), "b");
    cluster.add::<CsiDriver>(driver(false));
    assert_eq!(cluster.node_for(&bound), "a");
}
