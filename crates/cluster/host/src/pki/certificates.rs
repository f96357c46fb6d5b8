//! Which certificates a node holds, and when each is due for renewal.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use plimsoll_pki::{CertificateInfo, CertificateSpec, CertificateUsage};

use super::authorities::{self, CLUSTER, ETCD, FRONT_PROXY};
use crate::config::{FolderLayout, HostConfig, YEAR, metrics_host};

// Kubernetes has no built-in role for these users.
pub const NODE_CLIENT_USER: &str = "kube-apiserver-node-client";
pub const METRICS_USER: &str = "plimsoll:metrics";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

const API_NAMES: [&str; 4] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];
const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate that a node should have.
pub struct ManagedCertificate {
    /// The name of its file in `pki/`, without `.pem`.
    pub name: &'static str,
    pub authority: &'static str,
    user: String,
    group: Option<&'static str>,
    hosts: Vec<String>,
    pub usage: CertificateUsage,
    /// It is `None` on a worker, where the signer decides.
    pub lifetime: Option<Duration>,
}

/// A certificate as it is on disk.
pub struct StoredCertificate {
    pub info: CertificateInfo,
    /// When the file was written, in seconds since 1970. Signers backdate by different amounts, so
    /// the certificate itself doesn't say when it was issued.
    pub written: i64,
}

/// All the certificates of a node.
pub fn for_node(config: &HostConfig) -> Vec<ManagedCertificate> {
    // A worker chooses its own name and might choose "kubernetes", so its certificates hold only
    // addresses.
    let mut hosts: Vec<_> = config
        .node
        .addresses()
        .iter()
        .map(ToString::to_string)
        .collect();
    if config.is_control_plane() {
        hosts.extend(LOCAL_NAMES.map(String::from));
        hosts.push(config.node.name.clone());
    }
    let client = node_client(config);
    let serving = ManagedCertificate {
        name: "node-serving",
        hosts: hosts.clone(),
        usage: CertificateUsage::Server,
        ..node_client(config)
    };
    let mut certificates = vec![client, serving];
    if config.is_control_plane() {
        certificates.extend(for_control_plane(config, &hosts));
    }
    certificates
}

/// The certificate with which a node calls the API.
pub fn node_client(config: &HostConfig) -> ManagedCertificate {
    let user = format!("system:node:{}", config.node.name);
    ManagedCertificate {
        group: Some("system:nodes"),
        ..ManagedCertificate::client(config, "node", &user)
    }
}

fn for_control_plane(config: &HostConfig, node_hosts: &[String]) -> Vec<ManagedCertificate> {
    let client = |name, user| ManagedCertificate::client(config, name, user);
    let server = |name, user, hosts: &[String]| ManagedCertificate {
        hosts: hosts.into(),
        usage: CertificateUsage::Server,
        ..client(name, user)
    };
    let mut api_hosts = node_hosts.to_vec();
    api_hosts.extend(API_NAMES.map(String::from));
    api_hosts.extend(config.node.tls_names.clone());
    api_hosts.extend(
        config
            .node
            .families()
            .map(|family| family.api_service().to_string()),
    );
    vec![
        ManagedCertificate {
            authority: ETCD,
            usage: CertificateUsage::Both,
            ..server("etcd", "etcd", node_hosts)
        },
        server("apiserver", "kube-apiserver", &api_hosts),
        // When this one changes, the API server cuts every open exec, attach and log.
        ManagedCertificate {
            lifetime: Some(YEAR * 10),
            ..client("apiserver-node-client", NODE_CLIENT_USER)
        },
        ManagedCertificate {
            authority: ETCD,
            ..client("apiserver-etcd-client", "kube-apiserver")
        },
        ManagedCertificate {
            authority: FRONT_PROXY,
            ..client("front-proxy-client", FRONT_PROXY_USER)
        },
        server("metrics-serving", "metrics", &[metrics_host()]),
        server("local-serving", "localhost", &LOCAL_NAMES.map(String::from)),
        ManagedCertificate {
            group: Some("system:masters"),
            ..client("admin", "admin")
        },
        client("controllers", "system:kube-controller-manager"),
        client("scheduler", "system:kube-scheduler"),
        client("metrics", METRICS_USER),
    ]
}

impl StoredCertificate {
    /// The middle of its life, which leaves the other half for retries.
    pub fn renew_at(&self) -> i64 {
        self.written
            .midpoint(self.info.not_after)
            .min(self.info.not_after)
    }
}

impl ManagedCertificate {
    fn client(config: &HostConfig, name: &'static str, user: &str) -> Self {
        Self {
            name,
            authority: CLUSTER,
            user: user.into(),
            group: None,
            hosts: vec![],
            usage: CertificateUsage::Client,
            lifetime: config.is_control_plane().then(|| config.cert_lifetime()),
        }
    }

    /// The file holds both certificate and key, so that no reader pairs a new one with an old one.
    pub fn path(&self, layout: &FolderLayout) -> String {
        layout.pki(&format!("{}.pem", self.name))
    }

    /// Returns `None` if the file is missing or damaged.
    pub fn stored(&self, layout: &FolderLayout) -> Option<StoredCertificate> {
        let text = std::fs::read_to_string(self.path(layout)).ok()?;
        plimsoll_pki::PrivateKey::parse(text.as_bytes()).ok()?;
        Some(StoredCertificate {
            info: CertificateInfo::parse(&text).ok()?,
            written: std::fs::metadata(self.path(layout)).ok()?.mtime(),
        })
    }

    /// Calls `use_request` with the request that yields this certificate.
    pub fn with_request<T>(&self, use_request: impl FnOnce(CertificateSpec) -> T) -> T {
        let hosts: Vec<_> = self.hosts.iter().map(String::as_str).collect();
        use_request(CertificateSpec {
            user: &self.user,
            group: self.group,
            hosts: &hosts,
            usage: self.usage,
        })
    }

    /// When to renew the certificate. That is `now` if it is missing, or isn't what we would issue.
    pub fn due(&self, layout: &FolderLayout, now: i64) -> Result<i64> {
        let trusted = authorities::trusted(layout, self.authority)?;
        Ok(match self.stored(layout) {
            Some(stored) if self.is_met_by(&stored.info, &trusted, now) => stored.renew_at(),
            _ => now,
        })
    }

    fn is_met_by(&self, info: &CertificateInfo, trusted: &[CertificateInfo], now: i64) -> bool {
        let is_too_long = self
            .lifetime
            .is_some_and(|life| info.not_after - now > life.as_secs().cast_signed() + 60);
        let is_as_wanted =
            info.user == self.user && info.hosts == self.hosts && info.not_before <= now;
        is_as_wanted && !is_too_long && trusted.iter().any(|authority| info.is_signed_by(authority))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{PkiFiles, renewal, test_cluster};

    #[test]
    fn a_certificate_is_due_halfway_and_at_once_if_anything_about_it_is_wrong() {
        let (_folder, layout) = test_cluster();
        let spec = |host: &str, seconds| ManagedCertificate {
            name: "a",
            authority: CLUSTER,
            user: "a".into(),
            group: None,
            hosts: vec![host.into()],
            usage: CertificateUsage::Server,
            lifetime: Some(Duration::from_secs(seconds)),
        };
        let wanted = spec("::1", 1000);
        let now = crate::util::now();
        assert_eq!(wanted.due(&layout, now).unwrap(), now);
        renewal::issue(&layout, &wanted).unwrap();
        let stored = wanted.stored(&layout).unwrap();
        assert_eq!(
            wanted.due(&layout, now).unwrap(),
            (stored.written + stored.info.not_after) / 2
        );
        for (spec, now) in [
            (spec("other", 1000), now),
            (spec("::1", 60), now),
            (spec("::1", 1000), now - 86_400),
        ] {
            assert_eq!(spec.due(&layout, now).unwrap(), now);
        }
        PkiFiles::new_authorities().unwrap().write(&layout).unwrap();
        assert_eq!(wanted.due(&layout, now).unwrap(), now);
    }
}
