//! Deployments, ReplicaSets, StatefulSets and ReplicationControllers: their subresources and their
//! collections.

use super::support::*;
use crate::harness::*;

/// A workload named `app`, whose pods are idle.
pub struct Workload<'a> {
    ns: &'a Namespace<'a>,
    plural: &'static str,
    collection: String,
    pub path: String,
}

impl<'a> Workload<'a> {
    /// Creates one of the group `apps`, and waits until it has `pods` Ready pods.
    #[track_caller]
    pub fn start(ns: &'a Namespace, plural: &'static str, pods: usize) -> Self {
        let mut spec = json!({"selector": {"matchLabels": {"app": "app"}}});
        if plural != "daemonsets" {
            spec["replicas"] = pods.into();
        }
        Self::start_in(ns, ns.collection("apps", plural), plural, spec, pods)
    }

    #[track_caller]
    fn start_in(
        ns: &'a Namespace,
        collection: String,
        plural: &'static str,
        spec: Value,
        pods: usize,
    ) -> Self {
        // Upstream compares revisions by their bytes, and Go and Rust write a script's `&`
        // differently. So the pods have no script.
        let pod = idle_pod("app").main(json!({"image": PAUSE, "command": null}));
        let spec = spec.with(json!({"template": template(pod)}));
        ns.sandbox.api.post(&collection, &owned(ns, "app", spec));
        let workload = Self {
            ns,
            plural,
            path: format!("{collection}/app"),
            collection,
        };
        workload.settled(pods);
        workload
    }

    /// Waits until there are just so many pods, and the status counts them all as available.
    #[track_caller]
    pub fn settled(&self, pods: usize) -> Vec<Value> {
        let counts: &[_] = match self.plural {
            "daemonsets" => &["updatedNumberScheduled", "numberReady", "numberAvailable"],
            _ => &["replicas", "readyReplicas", "availableReplicas"],
        };
        let is_settled =
            |it: &Value| is_observed(it) && counts.iter().all(|count| it["status"][count] == pods);
        let api = &self.ns.sandbox.api;
        api.wait(&self.collection, "app", "its pods", is_settled);
        ready_pods(self.ns, pods)
    }

    /// Takes one replica to two by updating `scale`, and to three by patching it.
    #[track_caller]
    fn scale_up(&self) {
        let api = &self.ns.sandbox.api;
        let scale = format!("{}/scale", self.path);
        let reaches = |replicas: usize| {
            assert_eq!(api.get(&self.path)["spec"]["replicas"], replicas);
            self.settled(replicas);
            let read = api.get(&scale);
            assert_eq!(read["spec"]["replicas"], replicas);
            assert_eq!(read["status"]["replicas"], replicas);
        };
        reaches(1);
        api.update(&scale, |scale| scale.spec(json!({"replicas": 2})));
        reaches(2);
        api.merge(&scale, json!({"spec": {"replicas": 3}}));
        reaches(3);
    }

    /// Finds the workload by its label among all namespaces, and deletes it by that label.
    #[track_caller]
    pub fn list_and_delete_by_label(&self) {
        let api = &self.ns.sandbox.api;
        let everywhere = of_test(self.ns, &format!("/apis/apps/v1/{}", self.plural));
        assert_eq!(names(&api.list(&everywhere)), ["app"]);
        api.delete(&of_test(self.ns, &self.collection));
        api.emptied(&everywhere);
        api.emptied(&self.ns.path("pods"));
    }
}

/// A shared namespace leaves ReplicaSets and ReplicationControllers, which would replace its pods.
impl Drop for Workload<'_> {
    fn drop(&mut self) {
        let options = json!({"propagationPolicy": "Background"});
        _ = block_on(self.ns.sandbox.api.client.delete(&self.path, &options));
    }
}

/// Upstream: Deployment, completes the scaling of a Deployment subresource
#[test]
fn a_deployment_scales_through_its_subresource() {
    Workload::start(&Namespace::shared(), "deployments", 1).scale_up();
}

/// Upstream: Deployment, status sub-resource
#[test]
fn a_deployment_keeps_what_is_written_to_its_status() {
    let ns = Namespace::shared();
    let deployment = Workload::start(&ns, "deployments", 1);
    write_conditions(&ns.sandbox.api, &deployment.path);
}

/// Upstream: ReplicaSet, completes the scaling of a ReplicaSet subresource
#[test]
fn a_replica_set_scales_through_its_subresource() {
    Workload::start(&Namespace::shared(), "replicasets", 1).scale_up();
}

/// Upstream: ReplicaSet, status sub-resource
#[test]
fn a_replica_set_keeps_what_is_written_to_its_status() {
    let ns = Namespace::shared();
    let set = Workload::start(&ns, "replicasets", 1);
    write_conditions(&ns.sandbox.api, &set.path);
}

/// Upstream: ReplicaSet, is created, Replaced and Patched
#[test]
fn a_replica_set_follows_an_update_and_a_patch() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let set = Workload::start(&ns, "replicasets", 1);
    api.update(&set.path, |set| set.spec(json!({"replicas": 2})));
    set.settled(2);

    let spec = json!({"replicas": 3, "template": label("edition", "second")});
    let patched = api.patch(&set.path, &label("patched", "yes").spec(spec));
    assert_eq!(patched["metadata"]["labels"]["patched"], "yes");
    let is_new = |pod: &&Value| pod["metadata"]["labels"]["edition"] == "second";
    assert_eq!(set.settled(3).iter().filter(is_new).count(), 1);
}

/// Upstream: ReplicaSet, list and delete a collection of ReplicaSets
#[test]
fn replica_sets_are_listed_and_deleted_by_label() {
    Workload::start(&Namespace::shared(), "replicasets", 1).list_and_delete_by_label();
}

/// Upstream: Replication Controller, get and update ReplicationController scale
#[test]
fn a_replication_controller_scales_through_its_subresource() {
    let ns = Namespace::shared();
    let plural = "replicationcontrollers";
    Workload::start_in(&ns, ns.path(plural), plural, json!({"replicas": 1}), 1).scale_up();
}

/// Upstream: StatefulSet resource Replica scaling
#[test]
fn a_stateful_set_scales_through_its_subresource() {
    Workload::start(&Namespace::shared(), "statefulsets", 1).scale_up();
}

/// Upstream: StatefulSet, status sub-resource
#[test]
fn a_stateful_set_keeps_what_is_written_to_its_status() {
    let ns = Namespace::shared();
    let set = Workload::start(&ns, "statefulsets", 1);
    write_conditions(&ns.sandbox.api, &set.path);
}

/// Upstream: StatefulSet, list, patch and delete a collection of StatefulSets
#[test]
fn stateful_sets_are_patched_listed_and_deleted_by_label() {
    let ns = Namespace::shared();
    let set = Workload::start(&ns, "statefulsets", 1);
    let spec = json!({"replicas": 2, "template": label("edition", "second")});
    ns.sandbox.api.patch(&set.path, &json!({"spec": spec}));
    let is_new = |pod: &Value| pod.is("Ready") && pod["metadata"]["labels"]["edition"] == "second";
    ns.pods().wait_all("two pods of the new template", |pods| {
        pods.len() == 2 && pods.iter().all(is_new)
    });
    set.list_and_delete_by_label();
}
