//! Manifests, and the verbs of the API that the harness lacks.

use std::path::{Path, PathBuf};

use plimsoll_api::{Error, Patch};

use crate::harness::*;

/// More of the API's verbs. Each fails the test on an error.
pub trait Verbs {
    /// Reads an object, changes it and puts it back, and starts over after a conflict.
    #[track_caller]
    fn update(&self, path: &str, change: impl Fn(Value) -> Value) -> Value;
    /// Sends a JSON merge patch, in which a list replaces the one that was there.
    #[track_caller]
    fn merge(&self, path: &str, patch: Value) -> Value;
    /// Deletes an object or a collection, with all that they own.
    #[track_caller]
    fn delete(&self, path: &str);
    /// Waits until a collection is empty.
    #[track_caller]
    fn emptied(&self, collection: &str);
    /// Waits until a collection has no object of this name.
    #[track_caller]
    fn gone(&self, collection: &str, name: &str);
}

impl Verbs for Api {
    fn update(&self, path: &str, change: impl Fn(Value) -> Value) -> Value {
        let answer = eventually("an update without a conflict", || {
            let answer = block_on(self.client.put(path, &change(self.get(path))));
            Some(answer).filter(|answer| !answer.as_ref().is_err_and(Error::is_conflict))
        });
        answer.expect(path)
    }

    fn merge(&self, path: &str, patch: Value) -> Value {
        block_on(self.client.patch(path, Patch::Merge, &patch)).expect(path)
    }

    fn delete(&self, path: &str) {
        let options = json!({"propagationPolicy": "Background"});
        block_on(self.client.delete(path, &options)).expect(path);
    }

    fn emptied(&self, collection: &str) {
        self.history(collection)
            .wait_all("all to go", <[Value]>::is_empty);
    }

    fn gone(&self, collection: &str, name: &str) {
        self.history_of(collection, name)
            .wait_all("the object to go", <[Value]>::is_empty);
    }
}

/// The fields that give an object this label.
pub fn label(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// The fields that give an object this annotation.
pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// An object to post, with a label that no other test's objects have. The path gives its kind.
pub fn owned(ns: &Namespace, name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec}).with(label("test", &ns.name))
}

/// Narrows a collection to what [`owned`] has made for this test.
pub fn of_test(ns: &Namespace, collection: &str) -> String {
    selecting(collection, "test", &ns.name)
}

pub fn selecting(collection: &str, key: &str, value: &str) -> String {
    format!("{collection}?labelSelector={key}%3D{value}")
}

/// The sorted names in a list.
pub fn names(objects: &[Value]) -> Vec<&str> {
    let mut names: Vec<_> = objects.iter().map(ObjectExt::name).collect();
    names.sort_unstable();
    names
}

/// A template that makes pods like this one.
pub fn template(pod: Value) -> Value {
    json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
}

/// Creates pods, and waits until all of them are Ready.
#[track_caller]
pub fn run_all<const N: usize>(ns: &Namespace, pods: [Value; N]) -> [Value; N] {
    pods.map(|pod| ns.sandbox.api.post(&ns.path("pods"), &pod))
        .map(|pod| ns.ready(pod.name()))
}

/// Waits until there are exactly `count` pods, all of them Ready and none being deleted.
#[track_caller]
pub fn ready_pods(ns: &Namespace, count: usize) -> Vec<Value> {
    let is_up = |pod: &Value| pod.is("Ready") && !is_being_deleted(pod);
    ns.pods().wait_all(&format!("{count} Ready pods"), |pods| {
        pods.len() == count && pods.iter().all(is_up)
    })
}

pub fn is_being_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Whether the status was computed from the present spec.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
}

/// A condition that no controller knows.
fn foreign_condition(kind: &str) -> Value {
    json!({
        "type": kind, "status": "True", "reason": "Tested", "message": "Written by a test",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    })
}

/// Adds one condition by updating the `status` of the object at `path`, and one by patching it.
/// Each must reach a watch and later reads, and the conditions that were there must stay.
#[track_caller]
pub fn write_conditions(api: &Api, path: &str) {
    let (collection, name) = path.rsplit_once('/').unwrap();
    let history = api.history_of(collection, name);
    let status = format!("{path}/status");
    let before = api.get(&status);

    let adding = |kind: &str, object: &Value| {
        let mut conditions = object["status"]["conditions"].items().to_vec();
        conditions.push(foreign_condition(kind));
        json!({"status": {"conditions": conditions}})
    };
    api.update(&status, |it| it.clone().with(adding("Updated", &it)));
    history.wait("the updated status", |object| object.is("Updated"));
    let updated = api.get(&status);
    assert!(updated.is("Updated"), "{updated}");

    api.merge(&status, adding("Patched", &updated));
    history.wait("the patched status", |object| object.is("Patched"));
    let after = api.get(&status);
    assert!(after.is("Updated") && after.is("Patched"), "{after}");
    for condition in before["status"]["conditions"].items() {
        let kind = condition["type"].text();
        assert_eq!(after.condition(kind)["status"], condition["status"]);
    }
}

/// The program that one of a sandbox's parts runs.
pub fn program_of(ns: &Namespace, part: &str) -> PathBuf {
    std::fs::read_link(format!("/proc/{}/exe", ns.sandbox.pid(part))).unwrap()
}

/// Mounts one of the node's programs at `/program`, with the node's libraries. It serves for what
/// busybox can't do.
pub fn with_program(pod: Value, program: &Path) -> Value {
    let libraries = ["lib", "lib64"].map(|name| (name, Path::new("/").join(name)));
    libraries
        .into_iter()
        .filter(|(_, folder)| folder.exists())
        .chain([("program", program.to_owned())])
        .fold(pod, |pod, (name, path)| {
            pod.volume(name, json!({"hostPath": {"path": path}}))
        })
}

/// Asks the Eviction API to remove a pod.
pub fn evict(ns: &Namespace, pod: &str) -> Result<Value, Error> {
    let eviction = object("Eviction", pod).with(json!({"apiVersion": "policy/v1"}));
    let path = ns.path(&format!("pods/{pod}/eviction"));
    block_on(ns.sandbox.api.client.post(&path, &eviction))
}

/// Checks that discovery leads from the list of groups to these resources of the group's `v1`.
#[track_caller]
pub fn assert_discovered(api: &Api, group: &str, resources: &[&str]) {
    let has = |list: &Value, field: &str, value: &str| {
        list.items().iter().any(|item| item[field] == value)
    };
    assert!(has(&api.get("/apis")["groups"], "name", group));
    let versions = &api.get(&format!("/apis/{group}"))["versions"];
    assert!(has(versions, "version", "v1"));
    let served = &api.get(&format!("/apis/{group}/v1"))["resources"];
    for resource in resources {
        assert!(has(served, "name", resource), "{resource} isn't served");
    }
}
