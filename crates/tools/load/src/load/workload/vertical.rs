//! `master-vertical`: the namespace that OpenShift's cluster-loader made to fill a control plane.

use serde_json::{Value, json};

use super::Template;

const REPLICAS: [u32; 4] = [1, 1, 2, 2];
const SECRETS: usize = 20;

pub fn templates(image: &str, deployments: bool) -> Vec<Template> {
    let secret = |index| {
        let (name, key) = (format!("secret{index}"), "k".repeat(1600));
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": key}})
    };
    let app = |(index, replicas)| app(&format!("app{index}"), replicas, image, deployments);
    let bodies = (0..SECRETS)
        .map(secret)
        .chain(REPLICAS.into_iter().enumerate().flat_map(app));
    bodies
        .map(|body| Template {
            origin: "master-vertical".into(),
            body,
            copies: 1,
        })
        .collect()
}

/// A Service, and what keeps its pods. They request nothing.
fn app(name: &str, replicas: u32, image: &str, deployment: bool) -> [Value; 2] {
    let labels = json!({"name": name});
    let variable = |index| json!({"name": format!("VALUE{index}"), "value": "v".repeat(255)});
    let container = json!({
        "name": "main", "image": image, "imagePullPolicy": "IfNotPresent", "ports": [{"containerPort": 8080}],
        "env": (0..4 / replicas).map(variable).collect::<Value>(),
    });
    let pod = json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}});
    let (version, kind, selector) = match deployment {
        true => ("apps/v1", "Deployment", json!({"matchLabels": labels})),
        false => ("apps.openshift.io/v1", "DeploymentConfig", labels.clone()),
    };
    let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]});
    let spec = json!({"replicas": replicas, "selector": selector, "template": pod});
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service}),
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
    ]
}
