//! The settings of etcd, the API server, the controllers and the scheduler.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{CLIENT_QPS, Program, flags};
use crate::cluster::{API_PORT, Cluster, LOOPBACK};
use crate::credentials::FRONT_PROXY_USER;
use crate::etcd;
use crate::keys::ring;

pub async fn etcd_args(cluster: &Cluster) -> Result<Vec<String>> {
    let version = cluster.tools.run("etcd", "--version", "").await?;
    let (bundle, ca) = (
        cluster.layout.pki("etcd.pem"),
        cluster.layout.pki("etcd-ca.crt"),
    );
    let address = if cluster.is_lasting() {
        cluster.node.ipv4.node
    } else {
        LOOPBACK
    };
    let (local, clients, peers) = (
        etcd::client_url(LOOPBACK),
        etcd::client_url(address),
        etcd::peer_url(address),
    );
    let own = match cluster.is_lasting() {
        true => flags(&[
            ("listen-client-urls", &format!("{local},{clients}")),
            // Without its data it then fails, where it would start an empty cluster beside the real
            // one.
            ("initial-cluster-state", "existing"),
            // A machine with several addresses may call from another. The authority signs for no
            // one else.
            (
                &flag_name("peer-skip-client-san-verification", &version)?,
                "true",
            ),
            // A member that was cut off doesn't unseat the leader when it returns.
            ("pre-vote", "true"),
            // This many changes stay in memory.
            ("snapshot-count", "10000"),
            // Beyond the files of its log that it needs, it would keep some with Secrets in their
            // former form.
            ("max-wals", "1"),
        ]),
        // A lone member still sits out an election timeout before it serves.
        false => flags(&[
            ("listen-client-urls", &local),
            ("heartbeat-interval", "50"),
            ("election-timeout", "250"),
        ]),
    };
    let common = flags(&[
        ("name", &cluster.node.name),
        ("data-dir", &cluster.etcd_data),
        ("advertise-client-urls", &clients),
        ("listen-metrics-urls", &format!("http://{}", etcd::HEALTH)),
        ("listen-peer-urls", &peers),
        ("initial-advertise-peer-urls", &peers),
        ("initial-cluster", &format!("{}={peers}", cluster.node.name)),
        ("client-cert-auth", "true"),
        ("cert-file", &bundle),
        ("key-file", &bundle),
        ("trusted-ca-file", &ca),
        ("peer-client-cert-auth", "true"),
        ("peer-cert-file", &bundle),
        ("peer-key-file", &bundle),
        ("peer-trusted-ca-file", &ca),
        // Without it, watches of quiet resources fail with "Too large resource version".
        (
            &flag_name("watch-progress-notify-interval", &version)?,
            "1s",
        ),
    ]);
    Ok([common, own].concat())
}

/// Of a flag that was experimental until 3.6.
fn flag_name(name: &str, version_output: &str) -> Result<String> {
    let version = version_output
        .lines()
        .find_map(|line| line.strip_prefix("etcd Version: "))
        .unwrap_or_default();
    let numbers: Vec<u32> = version
        .split('.')
        .map_while(|number| number.parse().ok())
        .collect();
    ensure!(
        numbers >= vec![3, 4],
        "etcd 3.4 or later is needed, and this one's version is {version:?}"
    );
    Ok(if numbers >= vec![3, 6] {
        name.into()
    } else {
        format!("experimental-{name}")
    })
}

pub fn apiserver_args(cluster: &Cluster) -> Vec<String> {
    let pki = |name| cluster.layout.pki(name);
    let lasting = flags(&[(
        "encryption-provider-config",
        &cluster.layout.config(ring::ENCRYPTION_CONFIG),
    )]);
    let common = flags(&[
        ("advertise-address", &cluster.node.ipv4.node.to_string()),
        ("secure-port", &API_PORT.to_string()),
        ("tls-cert-file", &pki("apiserver.pem")),
        ("tls-private-key-file", &pki("apiserver.pem")),
        ("client-ca-file", &pki("ca.crt")),
        ("authorization-mode", "Node,RBAC"),
        ("enable-admission-plugins", "NodeRestriction"),
        ("enable-bootstrap-token-auth", "true"),
        ("allow-privileged", "true"),
        (
            "service-cluster-ip-range",
            &cluster.node.each(|family| family.services),
        ),
        // Its own member alone: a silent one among several would hang a share of all requests. The
        // balancer fails over.
        ("etcd-servers", &etcd::client_url(LOOPBACK)),
        ("shutdown-watch-termination-grace-period", "1s"),
        ("etcd-cafile", &pki("etcd-ca.crt")),
        ("etcd-certfile", &pki("apiserver-etcd-client.pem")),
        ("etcd-keyfile", &pki("apiserver-etcd-client.pem")),
        ("kubelet-certificate-authority", &pki("ca.crt")),
        (
            "kubelet-client-certificate",
            &pki("apiserver-node-client.pem"),
        ),
        ("kubelet-client-key", &pki("apiserver-node-client.pem")),
        ("kubelet-preferred-address-types", "InternalIP"),
        (
            "service-account-issuer",
            "https://kubernetes.default.svc.cluster.local",
        ),
        ("service-account-key-file", &pki(ring::VERIFIERS)),
        ("service-account-signing-key-file", &pki(ring::SIGNER)),
        ("proxy-client-cert-file", &pki("front-proxy-client.pem")),
        ("proxy-client-key-file", &pki("front-proxy-client.pem")),
        ("requestheader-client-ca-file", &pki("front-proxy-ca.crt")),
        ("requestheader-allowed-names", FRONT_PROXY_USER),
        ("requestheader-username-headers", "X-Remote-User"),
        ("requestheader-group-headers", "X-Remote-Group"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
    ]);
    [
        common,
        if cluster.is_lasting() {
            lasting
        } else {
            vec![]
        },
    ]
    .concat()
}

pub fn controllers_args(cluster: &Cluster, program: Program) -> Vec<String> {
    let (pki, plugins) = (
        |name| cluster.layout.pki(name),
        cluster.layout.file("volume-plugins"),
    );
    let own = match program {
        Program::Ours => (
            "controllers",
            "deploymentconfig,local-volume,performanceprofile",
        ),
        // It creates this folder, by default in the host's /usr.
        Program::Upstream => ("flex-volume-plugin-dir", &*plugins),
    };
    let lasting = flags(&[
        // The hosts approve, since they know which Node each credential is for.
        ("controllers", "-csrapproving"),
        ("allocate-node-cidrs", "true"),
        ("cluster-cidr", &cluster.node.each(|family| family.pods)),
        (
            "service-cluster-ip-range",
            &cluster.node.each(|family| family.services),
        ),
    ]);
    let common = flags(&[
        ("kubeconfig", &cluster.layout.kubeconfig("controllers")),
        ("leader-elect", &cluster.is_lasting().to_string()),
        ("controllers", "*,bootstrapsigner,tokencleaner"),
        // Kubernetes' default roles are bound to one service account for each controller.
        ("use-service-account-credentials", "true"),
        ("root-ca-file", &pki("ca.crt")),
        ("service-account-private-key-file", &pki(ring::SIGNER)),
        ("cluster-signing-cert-file", &pki("ca.key")),
        ("cluster-signing-key-file", &pki("ca.key")),
        (
            "cluster-signing-duration",
            &format!("{}s", cluster.node.cert_lifetime_seconds),
        ),
        ("kube-api-qps", &CLIENT_QPS.to_string()),
        ("kube-api-burst", &CLIENT_QPS.to_string()),
        own,
    ]);
    [
        if cluster.is_lasting() {
            lasting
        } else {
            vec![]
        },
        common,
        port_args(cluster),
    ]
    .concat()
}

/// The scheduler's and the controllers' health and metrics, for an administrator on the node.
pub fn port_args(cluster: &Cluster) -> Vec<String> {
    let bundle = cluster.layout.pki("local-serving.pem");
    flags(&[
        ("bind-address", "127.0.0.1"),
        ("tls-cert-file", &bundle),
        ("tls-private-key-file", &bundle),
        ("client-ca-file", &cluster.layout.pki("ca.crt")),
    ])
}

pub fn scheduler_config(cluster: &Cluster) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": cluster.is_lasting()},
        "clientConnection": {"kubeconfig": cluster.layout.kubeconfig("scheduler"), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_gets_the_flag_that_its_version_knows() {
        assert!(
            flag_name("watch-", "etcd Version: 3.4.23\nGit SHA: x")
                .unwrap()
                .starts_with("experimental-")
        );
        assert!(
            flag_name("watch-", "etcd Version: 3.10.0")
                .unwrap()
                .starts_with("watch-")
        );
        assert!(
            flag_name("watch-", "etcd Version: 3.3.25")
                .unwrap_err()
                .to_string()
                .contains("3.3.25")
        );
    }
}
