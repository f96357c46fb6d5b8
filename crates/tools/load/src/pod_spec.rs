//! The pod of the `node-density` and `scheduling` workloads, which does nothing.

use serde_json::{Value, json};

/// The images that our own workloads run.
#[derive(Clone, Copy)]
pub struct Images {
    pub pause: &'static str,
    pub busybox: &'static str,
}

impl Images {
    pub const SANDBOX: Self = Self {
        pause: "plimsoll.local/pause:1",
        busybox: "plimsoll.local/busybox:1",
    };
    pub const PUBLIC: Self = Self {
        pause: "registry.k8s.io/pause:3.10",
        busybox: "docker.io/library/busybox:1.37",
    };

    /// The image for a pod with or without a readiness probe.
    pub fn choose(self, probe: bool) -> &'static str {
        if probe { self.busybox } else { self.pause }
    }
}

/// The pod's spec. With `probe`, the pod runs busybox's web server, and is Ready once that has
/// answered.
pub fn pod_spec(image: &str, probe: bool) -> Value {
    let mut container = json!({"name": "main", "image": image, "imagePullPolicy": "IfNotPresent"});
    if probe {
        // Every container has an /etc/hosts to serve.
        container["command"] = json!(["httpd", "-f", "-p", "8080", "-h", "/etc"]);
        container["readinessProbe"] = json!({"httpGet": {"port": 8080, "path": "/hosts"}});
    }
    json!({"terminationGracePeriodSeconds": 1, "containers": [container]})
}
