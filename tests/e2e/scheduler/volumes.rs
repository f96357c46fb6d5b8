//! Claims whose class has the binding mode WaitForFirstConsumer.

use super::cluster::{HOST, node_of, scheduling_message};
use crate::harness::*;

const VOLUMES: &str = "/api/v1/persistentvolumes";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Creates a class that is named after the namespace, the claim `data`, and the pod `user`.
fn create_pod_with_claim(ns: &Namespace, provisioner: &str) {
    let class = json!({
        "metadata": {"name": ns.name},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    ns.sandbox
        .api
        .post("/apis/storage.k8s.io/v1/storageclasses", &class);
    let spec = json!({
        "storageClassName": ns.name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "2Gi"}},
    });
    let pod = idle_pod("user").volume(
        "data",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    );
    ns.create([object("PersistentVolumeClaim", "data").spec(spec), pod]);
}

fn volume(ns: &Namespace, size: &str, node: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}]);
    object(
        "PersistentVolume",
        &format!("{}-{}-{node}", ns.name, size.to_lowercase()),
    )
    .spec(json!({
        "storageClassName": ns.name,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "local": {"path": "/absent"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }))
}

/// Waits until the pod has a node, and returns the name of its claim's volume.
fn bound_volume(ns: &Namespace) -> String {
    ns.wait("user", "a node", |pod| node_of(pod) == NODE);
    ns.sandbox.api.get(&ns.path("persistentvolumeclaims/data"))["spec"]["volumeName"]
        .text()
        .into()
}

#[test]
fn a_pod_waits_for_a_volume_that_its_node_can_reach() {
    let ns = Namespace::shared();
    ns.create([volume(&ns, "1Gi", NODE), volume(&ns, "2Gi", "elsewhere")]);
    create_pod_with_claim(&ns, "kubernetes.io/no-provisioner");
    ns.wait("user", "the message", |pod| {
        scheduling_message(pod).contains("didn't find available persistent volumes to bind")
    });
    let fitting = ns.sandbox.api.post(VOLUMES, &volume(&ns, "3Gi", NODE));
    assert_eq!(bound_volume(&ns), fitting.name());
}

/// The test takes the provisioner's place, and declines the first time.
#[test]
fn a_provisioner_is_told_the_node_and_the_pod_is_bound_after_its_volume() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let claims = ns.path("persistentvolumeclaims");
    let selected = || {
        api.wait(&claims, "data", "a node", |claim| {
            claim["metadata"]["annotations"][SELECTED_NODE] == NODE
        })
    };
    create_pod_with_claim(&ns, "example.com/disks");
    selected();
    let history = ns.history("user");
    api.patch(
        &format!("{claims}/data"),
        &json!({"metadata": {"annotations": {SELECTED_NODE: null}}}),
    );
    history.wait("the message", |pod| {
        scheduling_message(pod).contains("provisioning failed")
    });
    let to = json!({"namespace": ns.name, "name": "data", "uid": selected().uid()});
    assert_eq!(node_of(&ns.pod("user")), "");
    let made = api.post(
        VOLUMES,
        &volume(&ns, "2Gi", NODE).spec(json!({"claimRef": to})),
    );
    assert_eq!(bound_volume(&ns), made.name());
}
