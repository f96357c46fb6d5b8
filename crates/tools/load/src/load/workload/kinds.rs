//! Where objects of a kind go in the API, and how many pods one leads to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::{Client, escape};
use serde::Deserialize;
use serde_json::Value;

use crate::load::MAX_PODS;

/// The annotation that gives an object's number of pods, where its kind doesn't.
const PODS: &str = "plimsoll.io/pods";
const REPLICATED: [&str; 5] = [
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DeploymentConfig",
];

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
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

pub struct Discovery<'a> {
    client: &'a Client,
    known: HashMap<String, Resources>,
}

impl<'a> Discovery<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            known: HashMap::new(),
        }
    }

    pub async fn find(&mut self, object: &Value) -> Result<Collection> {
        let [version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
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

/// Where an object describes its pods. A pod does so itself.
pub fn pod_pointer(object: &Value) -> Option<&'static str> {
    let places: &[_] = if object["kind"] == "Pod" {
        &[""]
    } else {
        &["/spec/template", "/spec/jobTemplate/spec/template"]
    };
    places.iter().copied().find(|place| {
        object
            .pointer(&format!("{place}/spec/containers"))
            .is_some()
    })
}

pub fn pod_template(object: &mut Value) -> Option<&mut Value> {
    object.pointer_mut(pod_pointer(object)?)
}

pub fn pods(object: &Value) -> Result<usize> {
    let (kind, spec) = (object["kind"].as_str().unwrap_or_default(), &object["spec"]);
    match (
        &object["metadata"]["annotations"][PODS],
        pod_pointer(object),
    ) {
        (Value::Null, None) => Ok(0),
        (_, None) => bail!(
            "it has the annotation {PODS}, but no spec.template by which its pods could be found"
        ),
        (Value::Null, _) if kind == "Pod" => Ok(1),
        (Value::Null, _) if REPLICATED.contains(&kind) => count(&spec["replicas"], "spec.replicas"),
        (Value::Null, _) if kind == "Job" => count(
            spec.get("completions").unwrap_or(&spec["parallelism"]),
            "spec.completions or spec.parallelism",
        ),
        (Value::Null, _) => {
            bail!("say how many pods this {kind} makes, with the annotation {PODS}")
        }
        (given, _) => count(given, PODS),
    }
}

/// One unless given.
pub fn count(value: &Value, field: &str) -> Result<usize> {
    let count = if value.is_null() {
        Some(1)
    } else {
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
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
            pods(&json!({"kind": kind, "metadata": {"annotations": annotations}, "spec": spec}))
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
        assert_eq!(pods("DaemonSet", json!({}), json!({PODS: "2"})), Some(2));
        assert_eq!(super::pods(&json!({"kind": "Secret"})).ok(), Some(0));
    }
}
