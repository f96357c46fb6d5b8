//! Objects for the tests of the workloads' plans.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::cache::Object;
use crate::cache::resource::{CONTROLLER_REVISIONS, PODS};
use crate::testing::{self, NOW, with};
use crate::views::Conditions;

pub fn template(image: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "main", "image": image}]},
    })
}

/// A pod on the node `n1` that has been ready for an hour, with `changes` laid over it.
pub fn pod(name: &str, changes: Value) -> Rc<Object> {
    let long_ago = NOW.plus_seconds(-3600);
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": long_ago});
    let whole = json!({
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": long_ago,
            "labels": {"app": "web"},
        },
        "spec": {"nodeName": "n1"},
        "status": {"phase": "Running", "conditions": [ready]},
    });
    testing::object(PODS, &with(whole, changes))
}

/// The ControllerRevision `web-IMAGE`, whose hash is the image's name too.
pub fn revision(image: &str, number: i64) -> Rc<Object> {
    let name = format!("web-{image}");
    let whole = json!({
        "metadata": {"name": name, "uid": name, "labels": {"controller-revision-hash": image}},
        "revision": number,
        "data": {"spec": {"template": with(template(image), json!({"$patch": "replace"}))}},
    });
    testing::object(CONTROLLER_REVISIONS, &whole)
}

pub fn names(objects: &[Rc<Object>]) -> String {
    let names: Vec<_> = objects.iter().map(|object| object.name()).collect();
    names.join(" ")
}

/// A condition's status and reason, or nothing if it is absent.
pub fn describe(conditions: &Conditions, r#type: &str) -> String {
    let condition = conditions.get(r#type);
    condition.map_or(String::new(), |it| format!("{:?} {}", it.status, it.reason))
}
