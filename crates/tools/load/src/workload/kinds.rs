//! Finds where objects of a kind go in the API, and how many pods an object leads to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::{Client, escape};
use serde::Deserialize;
use serde_json::Value;

use crate::limits::MAX_PODS;

/// The annotation that gives an object's number of pods, where its kind doesn't.
const PODS_ANNOTATION: &str = "plimsoll.io/pods";
const KINDS_WITH_REPLICAS: [&str; 5] = [
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DeploymentConfig",
];

/// The API resource of a kind.
pub struct Collection {
    root: String,
    plural: String,
    pub namespaced: bool,
}

impl Collection {
    pub fn path(&self, namespace: &str) -> String {
        let Self {
            root,
            plural,
            namespaced,
        } = self;
        if *namespaced {
            format!("{root}/namespaces/{namespace}/{plural}")
        } else {
            format!("{root}/{plural}")
        }
    }
}

#[derive(Default, Deserialize)]
struct ApiResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Asks the API server for its kinds, once for each API version.
pub struct Discovery<'a> {
    client: &'a Client,
    known: HashMap<String, ApiResourceList>,
}

impl<'a> Discovery<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            known: HashMap::new(),
        }
    }

    pub async fn find(&mut self, object: &Value) -> Result<Collection> {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let kind = object["kind"].as_str().unwrap_or_default();
        let root = match version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
            None => format!("/api/{}", escape(version)),
        };
        if !self.known.contains_key(&root) {
            let listed = self
                .client
                .get_opt(&root)
                .await
                .with_context(|| format!("can't list the kinds of {version}"));
            self.known.insert(root.clone(), listed?.unwrap_or_default());
        }
        let mut resources = self.known[&root].resources.iter();
        let Some(found) =
            resources.find(|resource| resource.kind == kind && !resource.name.contains('/'))
        else {
            let hint = if kind == "DeploymentConfig" {
                " (master-vertical has --deployments for that)"
            } else {
                ""
            };
            bail!("the cluster doesn't serve the kind {kind:?} in {version:?}{hint}");
        };
        Ok(Collection {
            plural: found.name.clone(),
            namespaced: found.namespaced,
            root,
        })
    }
}

/// The JSON pointer to an object's pod template. For a Pod it is empty, and means the object
/// itself.
pub fn pod_pointer(object: &Value) -> Option<&'static str> {
    let pointers: &[_] = if object["kind"] == "Pod" {
        &[""]
    } else {
        &["/spec/template", "/spec/jobTemplate/spec/template"]
    };
    let has_containers = |pointer: &&str| {
        let containers = object.pointer(&format!("{pointer}/spec/containers"));
        containers.is_some()
    };
    pointers.iter().copied().find(has_containers)
}

pub fn pod_template(object: &mut Value) -> Option<&mut Value> {
    object.pointer_mut(pod_pointer(object)?)
}

/// The number of pods that an object leads to.
pub fn pod_count(object: &Value) -> Result<usize> {
    let annotation = &object["metadata"]["annotations"][PODS_ANNOTATION];
    if pod_pointer(object).is_none() {
        ensure!(
            annotation.is_null(),
            "it has the annotation {PODS_ANNOTATION}, but no spec.template by which its pods could \
             be found"
        );
        return Ok(0);
    }
    if !annotation.is_null() {
        return count(annotation, PODS_ANNOTATION);
    }
    let spec = &object["spec"];
    match object["kind"].as_str().unwrap_or_default() {
        "Pod" => Ok(1),
        "Job" => {
            let pods = spec.get("completions").unwrap_or(&spec["parallelism"]);
            count(pods, "spec.completions or spec.parallelism")
        }
        kind if KINDS_WITH_REPLICAS.contains(&kind) => count(&spec["replicas"], "spec.replicas"),
        kind => bail!("say how many pods this {kind} makes, with the annotation {PODS_ANNOTATION}"),
    }
}

/// Reads a count, which may be a number or a string. A missing one is 1. `field` is for messages.
pub fn count(value: &Value, field: &str) -> Result<usize> {
    let count = match value {
        Value::Null => Some(1),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64(),
    };
    let count = count
        .with_context(|| format!("{field} must be a whole number, the same in each iteration"))?;
    ensure!(
        count <= MAX_PODS as u64,
        "{field} is {count}, and the limit is {MAX_PODS}"
    );
    Ok(count as usize)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_kind_or_an_annotation_gives_the_number_of_pods() {
        let pods = |kind: &str, mut spec: Value, annotations: Value| {
            spec["template"] = json!({"spec": {"containers": []}});
            pod_count(
                &json!({"kind": kind, "metadata": {"annotations": annotations}, "spec": spec}),
            )
            .ok()
        };
        assert_eq!(pods("Deployment", json!({}), json!({})), Some(1));
        assert_eq!(
            pods("StatefulSet", json!({"replicas": 3}), json!({})),
            Some(3)
        );
        assert_eq!(
            pods(
                "Job",
                json!({"completions": 4, "parallelism": 2}),
                json!({})
            ),
            Some(4)
        );
        assert_eq!(pods("Deployment", json!({"replicas": -1}), json!({})), None);
        assert_eq!(pods("DaemonSet", json!({}), json!({})), None);
        assert_eq!(
            pods("DaemonSet", json!({}), json!({PODS_ANNOTATION: "2"})),
            Some(2)
        );
        assert_eq!(pod_count(&json!({"kind": "Secret"})).ok(), Some(0));
    }
}
