//! Pods for the Job controller's tests.

use std::rc::Rc;

use serde_json::{Value, json};

use super::tracking::TRACKING_FINALIZER;
use crate::cache::Object;
use crate::cache::resource::PODS;
use crate::testing::{object, with};

/// A scheduled pod that has the tracking finalizer. Its name is its UID too.
pub fn pod(name: &str, index: i64, phase: &str) -> Rc<Object> {
    pod_with(name, index, phase, json!({}))
}

/// The same with `changes` laid over it.
pub fn pod_with(name: &str, index: i64, phase: &str, changes: Value) -> Rc<Object> {
    let pod = json!({
        "metadata": {
            "name": name,
            "uid": name,
            "annotations": {"batch.kubernetes.io/job-completion-index": index.to_string()},
            "finalizers": [TRACKING_FINALIZER],
        },
        "spec": {"nodeName": "n1"},
        "status": {"phase": phase},
    });
    object(PODS, &with(pod, changes))
}

pub fn names(pods: &[Rc<Object>]) -> Vec<&str> {
    pods.iter().map(|pod| pod.name()).collect()
}
