//! Claims that wait for their first user, with upstream's volume controller.

use super::cluster::{HOST, complaint, node_of};
use crate::harness::*;

const VOLUMES: &str = "/api/v1/persistentvolumes";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A class, a claim and a pod, all named after the namespace or `data`.
fn user(ns: &Namespace, provisioner: &str) {
    let class = json!({"metadata": {"name": ns.name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    ns.sandbox
        .api
        .post("/apis/storage.k8s.io/v1/storageclasses", &class);
    let spec = json!({"storageClassName": ns.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    let pod = idle_pod("user").volume(
        "data",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    );
    ns.create([object("PersistentVolumeClaim", "data").spec(spec), pod]);
}

fn volume(ns: &Namespace, size: &str, node: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}]);
    object("PersistentVolume", &format!("{}-{}-{node}", ns.name, size.to_lowercase())).spec(json!({
        "storageClassName": ns.name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
        "local": {"path": "/absent"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }))
}

/// The claim's volume, once the pod has a node.
fn outcome(ns: &Namespace) -> String {
    ns.wait("user", "a node", |pod| node_of(pod) == NODE);
    ns.sandbox.api.get(&ns.path("persistentvolumeclaims/data"))["spec"]["volumeName"]
        .text()
        .into()
}

#[test]
fn a_pod_waits_for_a_volume_that_its_node_can_reach() {
    let ns = Namespace::shared();
    ns.create([volume(&ns, "1Gi", NODE), volume(&ns, "2Gi", "elsewhere")]);
    user(&ns, "kubernetes.io/no-provisioner");
    ns.wait("user", "the complaint", |pod| {
        complaint(pod).contains("didn't find available persistent volumes to bind")
    });
    let fitting = ns.sandbox.api.post(VOLUMES, &volume(&ns, "3Gi", NODE));
    assert_eq!(outcome(&ns), fitting.name());
}

/// The test plays the provisioner, and declines the first time.
#[test]
fn a_provisioner_is_told_the_node_and_the_pod_is_bound_after_its_volume() {
    let ns = Namespace::shared();
    let (api, claims) = (&ns.sandbox.api, ns.path("persistentvolumeclaims"));
    let selected = || {
        api.wait(&claims, "data", "a node", |claim| {
            claim["metadata"]["annotations"][SELECTED_NODE] == NODE
        })
    };
    user(&ns, "example.com/disks");
    selected();
    let history = ns.history("user");
    api.patch(
        &format!("{claims}/data"),
        &json!({"metadata": {"annotations": {SELECTED_NODE: null}}}),
    );
    history.wait("the complaint", |pod| {
        complaint(pod).contains("provisioning failed")
    });
    let to = json!({"namespace": ns.name, "name": "data", "uid": selected().uid()});
    assert_eq!(node_of(&ns.pod("user")), "");
    let made = api.post(
        VOLUMES,
        &volume(&ns, "2Gi", NODE).spec(json!({"claimRef": to})),
    );
    assert_eq!(outcome(&ns), made.name());
}
