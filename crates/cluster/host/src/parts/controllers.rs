//! The settings of the controllers and the scheduler.

use serde_json::{Value, json};

use super::{CLIENT_QPS, flags};
use crate::config::{HostConfig, Program};
use crate::pki::key_ring;

/// The controllers' flags.
pub fn args(config: &HostConfig, program: Program) -> Vec<String> {
    let pki = |name| config.layout.pki(name);
    let mut args = Vec::new();
    if config.is_lasting() {
        args.extend(flags(&[
            // The hosts approve signing requests, since they know which Node each credential
            // belongs to.
            ("controllers", "-csrapproving"),
            ("allocate-node-cidrs", "true"),
            (
                "cluster-cidr",
                &config.node.per_family(|family| family.pods),
            ),
            (
                "service-cluster-ip-range",
                &config.node.per_family(|family| family.services),
            ),
        ]));
    }
    args.extend(flags(&[
        ("kubeconfig", &config.layout.kubeconfig("controllers")),
        ("leader-elect", &config.is_lasting().to_string()),
        ("controllers", "*,bootstrapsigner,tokencleaner"),
        // Kubernetes' default roles are bound to one service account for each controller.
        ("use-service-account-credentials", "true"),
        ("root-ca-file", &pki("ca.crt")),
        ("service-account-private-key-file", &pki(key_ring::SIGNER)),
        ("cluster-signing-cert-file", &pki("ca.key")),
        ("cluster-signing-key-file", &pki("ca.key")),
        (
            "cluster-signing-duration",
            &format!("{}s", config.node.cert_lifetime_seconds),
        ),
        ("kube-api-qps", &CLIENT_QPS.to_string()),
        ("kube-api-burst", &CLIENT_QPS.to_string()),
    ]));
    args.extend(match program {
        Program::Ours => flags(&[(
            "controllers",
            "deploymentconfig,local-volume,performanceprofile",
        )]),
        // kube-controller-manager creates this folder, by default in the machine's /usr.
        Program::Upstream => flags(&[(
            "flex-volume-plugin-dir",
            &config.layout.file("volume-plugins"),
        )]),
    });
    args.extend(serving_args(config));
    args
}

/// The flags for the port on which each of the two serves health and metrics to an administrator on
/// the node.
pub fn serving_args(config: &HostConfig) -> Vec<String> {
    let bundle = config.layout.pki("local-serving.pem");
    flags(&[
        ("bind-address", "127.0.0.1"),
        ("tls-cert-file", &bundle),
        ("tls-private-key-file", &bundle),
        ("client-ca-file", &config.layout.pki("ca.crt")),
    ])
}

pub fn scheduler_config(config: &HostConfig) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": config.is_lasting()},
        "clientConnection": {
            "kubeconfig": config.layout.kubeconfig("scheduler"),
            "qps": CLIENT_QPS,
            "burst": CLIENT_QPS,
        },
    })
}
