//! The `master-vertical` workload: the objects with which OpenShift's cluster-loader filled each
//! namespace, to load a control plane.

use serde_json::{Value, json};

use super::plan::Template;

/// The replicas of each of the four applications.
const REPLICAS: [u32; 4] = [1, 1, 2, 2];
const SECRETS: usize = 20;

/// The objects of one namespace. With `use_deployments`, Deployments replace DeploymentConfigs.
pub fn templates(image: &str, use_deployments: bool) -> Vec<Template> {
    let mut bodies: Vec<_> = (0..SECRETS).map(secret).collect();
    for (index, replicas) in REPLICAS.into_iter().enumerate() {
        let name = format!("app{index}");
        bodies.push(service(&name));
        bodies.push(deployment(&name, replicas, image, use_deployments));
    }
    let template = |body| Template {
        origin: "master-vertical".into(),
        body,
        copies: 1,
    };
    bodies.into_iter().map(template).collect()
}

fn secret(index: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("secret{index}")},
        "stringData": {"key": "k".repeat(1600)},
    })
}

fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"name": name}, "ports": [{"port": 80, "targetPort": 8080}]},
    })
}

/// A Deployment or a DeploymentConfig, whose pods request no resources.
fn deployment(name: &str, replicas: u32, image: &str, use_deployments: bool) -> Value {
    let labels = json!({"name": name});
    let variable = |index| json!({"name": format!("VALUE{index}"), "value": "v".repeat(255)});
    let container = json!({
        "name": "main",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"containerPort": 8080}],
        "env": (0..4 / replicas).map(variable).collect::<Value>(),
    });
    let pod = json!({
        "metadata": {"labels": labels},
        "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]},
    });
    let (api_version, kind, selector) = if use_deployments {
        ("apps/v1", "Deployment", json!({"matchLabels": labels}))
    } else {
        ("apps.openshift.io/v1", "DeploymentConfig", labels)
    };
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": selector, "template": pod},
    })
}
