//! Which certificates a node holds, and when each is due.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use plimsoll_pki::{CertificateInfo, CertificateSpec, CertificateUsage};

use super::authorities::{self, CLUSTER, ETCD, FRONT_PROXY};
use super::{FRONT_PROXY_USER, METRICS_USER, NODE_CLIENT_USER};
use crate::cluster::{Cluster, YEAR};
use crate::layout::Layout;
use crate::parts::metrics;

const API_NAMES: [&str; 4] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

pub struct Leaf {
    pub name: &'static str,
    pub authority: &'static str,
    user: String,
    group: Option<&'static str>,
    hosts: Vec<String>,
    pub usage: CertificateUsage,
    /// `None` where the signer decides.
    pub lifetime: Option<Duration>,
}

pub fn of(cluster: &Cluster) -> Vec<Leaf> {
    let lifetime = cluster.is_control_plane().then(|| cluster.cert_lifetime());
    let client = |name, user: &str| Leaf {
        name,
        authority: CLUSTER,
        user: user.into(),
        group: None,
        hosts: vec![],
        usage: CertificateUsage::Client,
        lifetime,
    };
    let server = |name, user, hosts: &[String]| Leaf {
        hosts: hosts.into(),
        usage: CertificateUsage::Server,
        ..client(name, user)
    };
    let (user, group) = (
        format!("system:node:{}", cluster.node.name),
        Some("system:nodes"),
    );
    // A worker chooses its own name, so it gets no certificate for that: it might choose
    // "kubernetes".
    let mut hosts: Vec<_> = cluster
        .node
        .addresses()
        .iter()
        .map(ToString::to_string)
        .collect();
    let local = ["localhost", "127.0.0.1", "::1"].map(String::from);
    if cluster.is_control_plane() {
        hosts.extend(local.iter().chain([&cluster.node.name]).cloned());
    }
    let mut leaves = vec![
        Leaf {
            group,
            ..client("node", &user)
        },
        Leaf {
            group,
            ..server("node-serving", &user, &hosts)
        },
    ];
    if !cluster.is_control_plane() {
        return leaves;
    }
    let etcd = Leaf {
        authority: ETCD,
        usage: CertificateUsage::Both,
        ..server("etcd", "etcd", &hosts)
    };
    hosts.extend(
        API_NAMES
            .map(String::from)
            .into_iter()
            .chain(cluster.node.tls_names.clone()),
    );
    hosts.extend(
        cluster
            .node
            .families()
            .map(|family| family.api_service().to_string()),
    );
    leaves.extend([
        etcd,
        server("apiserver", "kube-apiserver", &hosts),
        // When this one changes, the API server cuts every exec, attach and log that is open.
        Leaf {
            lifetime: Some(YEAR * 10),
            ..client("apiserver-node-client", NODE_CLIENT_USER)
        },
        Leaf {
            authority: ETCD,
            ..client("apiserver-etcd-client", "kube-apiserver")
        },
        Leaf {
            authority: FRONT_PROXY,
            ..client("front-proxy-client", FRONT_PROXY_USER)
        },
        server("metrics-serving", "metrics", &[metrics::host()]),
        server("local-serving", "localhost", &local),
        Leaf {
            group: Some("system:masters"),
            ..client("admin", "admin")
        },
        client("controllers", "system:kube-controller-manager"),
        client("scheduler", "system:kube-scheduler"),
        client("metrics", METRICS_USER),
    ]);
    leaves
}

/// A leaf's file as it is now. Times are in seconds since 1970.
pub struct Held {
    pub facts: CertificateInfo,
    /// Signers backdate by different amounts, so the certificate doesn't say when it was issued.
    pub written: i64,
}

impl Held {
    /// Halfway, which leaves as long again for what may go wrong.
    pub fn renew_at(&self) -> i64 {
        self.written
            .midpoint(self.facts.not_after)
            .min(self.facts.not_after)
    }
}

impl Leaf {
    /// Certificate and key in one file, so that no reader pairs a new one with an old.
    pub fn path(&self, layout: &Layout) -> String {
        layout.pki(&format!("{}.pem", self.name))
    }

    pub fn held(&self, layout: &Layout) -> Option<Held> {
        let text = std::fs::read_to_string(self.path(layout)).ok()?;
        plimsoll_pki::PrivateKey::parse(text.as_bytes()).ok()?;
        Some(Held {
            facts: CertificateInfo::parse(&text).ok()?,
            written: std::fs::metadata(self.path(layout)).ok()?.mtime(),
        })
    }

    pub fn with_request<T>(&self, use_it: impl FnOnce(CertificateSpec) -> T) -> T {
        let hosts: Vec<_> = self.hosts.iter().map(String::as_str).collect();
        use_it(CertificateSpec {
            user: &self.user,
            group: self.group,
            hosts: &hosts,
            usage: self.usage,
        })
    }

    /// When to renew it. That is `now` if it is missing, or isn't what we would issue.
    pub fn due(&self, layout: &Layout, now: i64) -> Result<i64> {
        let trusted = authorities::trusted(layout, self.authority)?;
        Ok(self
            .held(layout)
            .filter(|held| self.suits(&held.facts, &trusted, now))
            .map_or(now, |held| held.renew_at()))
    }

    fn suits(&self, facts: &CertificateInfo, trusted: &[CertificateInfo], now: i64) -> bool {
        let is_too_long = self
            .lifetime
            .is_some_and(|life| facts.not_after - now > life.as_secs().cast_signed() + 60);
        let is_as_wanted =
            facts.user == self.user && facts.hosts == self.hosts && facts.not_before <= now;
        is_as_wanted
            && !is_too_long
            && trusted
                .iter()
                .any(|authority| facts.is_signed_by(authority))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::authorities::Secrets;

    #[test]
    fn a_leaf_is_due_halfway_and_at_once_if_anything_about_it_is_wrong() {
        let (_folder, layout) = authorities::tests::new_cluster();
        let leaf = |host: &str, seconds| Leaf {
            name: "a",
            authority: CLUSTER,
            user: "a".into(),
            group: None,
            hosts: vec![host.into()],
            usage: CertificateUsage::Server,
            lifetime: Some(Duration::from_secs(seconds)),
        };
        let (wanted, now) = (leaf("::1", 1000), crate::util::now());
        assert_eq!(wanted.due(&layout, now).unwrap(), now);
        crate::credentials::renewal::issue(&layout, &wanted).unwrap();
        let held = wanted.held(&layout).unwrap();
        assert_eq!(
            wanted.due(&layout, now).unwrap(),
            (held.written + held.facts.not_after) / 2
        );
        for (leaf, now) in [
            (leaf("other", 1000), now),
            (leaf("::1", 60), now),
            (leaf("::1", 1000), now - 86_400),
        ] {
            assert_eq!(leaf.due(&layout, now).unwrap(), now);
        }
        Secrets::new_authorities().unwrap().write(&layout).unwrap();
        assert_eq!(wanted.due(&layout, now).unwrap(), now);
    }
}
