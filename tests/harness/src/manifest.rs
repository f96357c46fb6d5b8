//! Short ways to write manifests.

use serde_json::{Value, json};

pub const PAUSE: &str = "plimsoll.local/pause:1";
pub const BUSYBOX: &str = "plimsoll.local/busybox:1";

/// A script that waits, and exits with 0 on SIGTERM. As PID 1, a plain `sleep` would ignore the
/// signal.
pub const IDLE: &str = "trap 'exit 0' TERM; sleep 99999 & wait";

/// A busybox container that runs `script`. Kubernetes reads `$(NAME)` and `$$` in it before the
/// shell does.
pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]})
}

/// A pod labelled `app=NAME`, with a second of grace and one container, `main`, that runs `script`.
pub fn pod(name: &str, script: &str) -> Value {
    object("Pod", name)
        .metadata(json!({"labels": {"app": name}}))
        .spec(
            json!({"terminationGracePeriodSeconds": 1, "containers": [container("main", script)]}),
        )
}

/// A pod that does nothing until it is stopped.
pub fn idle_pod(name: &str) -> Value {
    pod(name, IDLE)
}

/// A pod that runs `script` once.
pub fn one_shot(name: &str, script: &str) -> Value {
    pod(name, script).spec(json!({"restartPolicy": "Never"}))
}

/// An empty object of the core API group.
pub fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

/// Changes to a manifest. Objects merge, null removes a field, and anything else replaces it.
pub trait Manifest: Sized {
    fn with(self, fields: Value) -> Self;
    /// Changes a pod's first container.
    fn main(self, fields: Value) -> Self;
    /// Adds a container to a pod.
    fn plus(self, container: Value) -> Self;
    /// Adds a volume to a pod, and mounts it at `/NAME` in all the containers that it has so far.
    fn volume(self, name: &str, source: Value) -> Self;

    fn metadata(self, fields: Value) -> Self {
        self.with(json!({"metadata": fields}))
    }

    fn spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }
}

impl Manifest for Value {
    fn with(mut self, fields: Value) -> Self {
        merge(&mut self, fields);
        self
    }

    fn main(mut self, fields: Value) -> Self {
        merge(&mut self["spec"]["containers"][0], fields);
        self
    }

    fn plus(mut self, container: Value) -> Self {
        push(&mut self["spec"]["containers"], container);
        self
    }

    fn volume(mut self, name: &str, source: Value) -> Self {
        push(
            &mut self["spec"]["volumes"],
            source.with(json!({"name": name})),
        );
        for list in ["initContainers", "containers"] {
            for container in self["spec"]
                .get_mut(list)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                push(
                    &mut container["volumeMounts"],
                    json!({"name": name, "mountPath": format!("/{name}")}),
                );
            }
        }
        self
    }
}

fn merge(target: &mut Value, change: Value) {
    match (target, change) {
        (Value::Object(target), Value::Object(fields)) => {
            for (key, value) in fields {
                match value {
                    Value::Null => drop(target.remove(&key)),
                    value => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, change) => *target = change,
    }
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
