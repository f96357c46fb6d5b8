//! The API server's flags that depend only on the node's settings.

use crate::config::{API_PORT, HostConfig, LOOPBACK, etcd_client_url};
use crate::parts::flags;
use crate::pki::certificates::FRONT_PROXY_USER;
use crate::pki::key_ring;

/// The flags that come before the defaults and the user's own.
pub fn args(config: &HostConfig) -> Vec<String> {
    let pki = |name| config.layout.pki(name);
    let mut args = flags(&[
        ("advertise-address", &config.node.ipv4.node.to_string()),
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
            &config.node.per_family(|family| family.services),
        ),
        // It uses only this node's member. With several, one silent member would hang a share of
        // all requests. Failover is the balancer's job.
        ("etcd-servers", &etcd_client_url(LOOPBACK)),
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
        ("service-account-key-file", &pki(key_ring::VERIFIERS)),
        ("service-account-signing-key-file", &pki(key_ring::SIGNER)),
        ("proxy-client-cert-file", &pki("front-proxy-client.pem")),
        ("proxy-client-key-file", &pki("front-proxy-client.pem")),
        ("requestheader-client-ca-file", &pki("front-proxy-ca.crt")),
        ("requestheader-allowed-names", FRONT_PROXY_USER),
        ("requestheader-username-headers", "X-Remote-User"),
        ("requestheader-group-headers", "X-Remote-Group"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
    ]);
    if config.is_lasting() {
        let encryption = config.layout.config_file(key_ring::ENCRYPTION_CONFIG);
        args.push(format!("--encryption-provider-config={encryption}"));
        // It serves on while kube-proxy and the balancers stop sending it new connections.
        args.push("--shutdown-delay-duration=2s".into());
    }
    args
}
