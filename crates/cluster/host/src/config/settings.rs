//! A node's name, role and addresses, and the checks that they must pass.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use ipnet::{IpAdd, IpNet};
use serde::{Deserialize, Serialize};

use super::LOCAL_DNS;
use crate::util::joined;

pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The settings that a node keeps from one run to the next. This is a stored format, and part of
/// the join protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostSettings {
    /// The name of its Node.
    pub name: String,
    /// Whether it runs the control plane.
    pub role: NodeRole,
    /// Its IPv4 address, and the cluster's IPv4 ranges.
    pub ipv4: IpFamily,
    /// The same for IPv6, in a dual-stack cluster.
    pub ipv6: Option<IpFamily>,
    /// How long the certificates that it issues last.
    pub cert_lifetime_seconds: u64,
    /// More names and addresses for the API server's certificate.
    pub tls_names: Vec<String>,
    /// The UID of the Node that its join created. It is empty on a cluster's first node.
    pub uid: String,
    /// Whether it was removed from etcd, so that its data is of no use to the cluster.
    pub left: bool,
    /// The mode that the first node chose. Joins and snapshots pass it on.
    #[serde(default, skip_serializing_if = "PodSecurity::is_default")]
    pub pod_security: PodSecurity,
}

/// What a node runs. Control-plane nodes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeRole {
    /// It runs every part.
    ControlPlane,
    /// It runs containerd, the node agent, kube-proxy and CoreDNS.
    Worker,
}

/// A node's address and the cluster's ranges, in one IP version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IpFamily {
    /// The node's own address.
    pub node: IpAddr,
    /// The range that holds the pods of all nodes.
    pub pods: IpNet,
    /// The range of Services' cluster IPs.
    pub services: IpNet,
}

/// What happens to a pod that breaks Pod Security's `baseline` level. It is chosen once for a
/// cluster, and is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurity {
    /// It is refused
    Enforce,
    /// It is admitted with a warning
    // This is the default for stored settings that name no mode: such a cluster may already have
    // pods that break the level, and they must be able to start again.
    #[default]
    Warn,
    /// It is admitted
    Open,
}

/// Why a node can't have the name or the addresses that it was given.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{0:.80?} is not a name of up to 63 lower-case letters, digits, dashes and dots")]
    InvalidName(String),
    #[error("--node-ip: a node of this cluster needs one IPv4 address")]
    NeedsSingleStack,
    #[error("--node-ip: a node of this cluster needs an IPv4 and then an IPv6 address")]
    NeedsDualStack,
    #[error("--node-ip: other nodes couldn't reach {0}")]
    Unreachable(IpAddr),
    #[error("--node-ip: {address} is inside {range}, which is for pods or Services")]
    InsideClusterRange { address: IpAddr, range: IpNet },
}

impl HostSettings {
    /// A cluster's first node, with the name and the open Pod Security that a sandbox gives it.
    pub fn first(ipv4: IpFamily, ipv6: Option<IpFamily>, cert_lifetime: Duration) -> Self {
        Self {
            name: "node0".into(),
            role: NodeRole::ControlPlane,
            ipv4,
            ipv6,
            cert_lifetime_seconds: cert_lifetime.as_secs(),
            tls_names: vec![],
            uid: String::new(),
            left: false,
            pod_security: PodSecurity::Open,
        }
    }

    /// IPv4, and then IPv6 if the cluster has it.
    pub fn families(&self) -> impl Iterator<Item = &IpFamily> {
        std::iter::once(&self.ipv4).chain(&self.ipv6)
    }

    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        self.families().map(|family| family.node).collect()
    }

    /// One field of each family, separated by commas, as upstream's flags take it.
    pub fn per_family<T: ToString>(&self, field: impl Fn(&IpFamily) -> T) -> String {
        joined(self.families().map(field), ",")
    }

    /// The entries of `tls_names` that are addresses.
    pub(crate) fn tls_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.tls_names.iter().filter_map(|name| name.parse().ok())
    }

    /// The settings for another node of the same cluster.
    pub(crate) fn for_node(
        &self,
        name: &str,
        role: NodeRole,
        addresses: &[IpAddr],
    ) -> Result<Self, SettingsError> {
        let own_versions = self.families().map(|family| family.node.is_ipv4());
        if !addresses.iter().map(IpAddr::is_ipv4).eq(own_versions) {
            return Err(match self.ipv6 {
                Some(_) => SettingsError::NeedsDualStack,
                None => SettingsError::NeedsSingleStack,
            });
        }
        let mut families = Vec::new();
        for (own, &address) in self.families().zip(addresses) {
            families.push(own.with_node(address)?);
        }
        Ok(Self {
            name: validate_node_name(name)?,
            role,
            ipv4: families[0],
            ipv6: families.get(1).copied(),
            uid: String::new(),
            left: false,
            ..self.clone()
        })
    }
}

impl IpFamily {
    /// The first address of `services`, which Kubernetes gives to the API server.
    pub(crate) fn api_service(&self) -> IpAddr {
        match self.services.network() {
            IpAddr::V4(start) => start.saturating_add(1).into(),
            IpAddr::V6(start) => start.saturating_add(1).into(),
        }
    }

    /// The same ranges with another node's address, if a node can have that address.
    fn with_node(&self, address: IpAddr) -> Result<Self, SettingsError> {
        // Go takes `::ffff:10.96.0.1` in a certificate for the IPv4 address, which would bypass the
        // checks on that.
        let is_ipv4_mapped = address.to_canonical() != address;
        if is_ipv4_mapped
            || address.is_loopback()
            || address.is_unspecified()
            || address.is_multicast()
            || address == LOCAL_DNS
        {
            return Err(SettingsError::Unreachable(address));
        }
        for range in [self.pods, self.services] {
            if range.contains(&address) {
                return Err(SettingsError::InsideClusterRange { address, range });
            }
        }
        Ok(Self {
            node: address,
            ..*self
        })
    }
}

impl PodSecurity {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl std::fmt::Display for PodSecurity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Checks a node's name, which goes into paths, certificates and the label
/// `kubernetes.io/hostname`.
pub fn validate_node_name(text: &str) -> Result<String, SettingsError> {
    let is_label = |label: &str| {
        let is_plain = label
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    if text.len() <= 63 && text.split('.').all(is_label) {
        Ok(text.into())
    } else {
        Err(SettingsError::InvalidName(text.into()))
    }
}

/// The settings of a first node, for tests.
#[cfg(test)]
pub fn example_settings(dual_stack: bool) -> HostSettings {
    let family = |node: &str, pods: &str, services: &str| IpFamily {
        node: node.parse().unwrap(),
        pods: pods.parse().unwrap(),
        services: services.parse().unwrap(),
    };
    let ipv4 = family("192.0.2.1", "10.244.0.0/16", "10.96.0.0/16");
    let ipv6 = family("fd00:192:2::1", "fd00:10:244::/56", "fd00:10:96::/112");
    HostSettings::first(ipv4, dual_stack.then_some(ipv6), YEAR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_needs_a_plain_name_and_an_address_of_its_own_in_each_family() {
        let first = example_settings(false);
        let try_as = |name: &str, address: &str| {
            first.for_node(name, NodeRole::Worker, &[address.parse().unwrap()])
        };
        assert_eq!(
            try_as("rack-1.example", "192.0.2.7")
                .unwrap()
                .ipv4
                .api_service()
                .to_string(),
            "10.96.0.1"
        );
        for name in ["", "A", "a/b", "a..b", "-a", "a,b=c", &"a".repeat(64)] {
            assert!(
                try_as(name, "192.0.2.7")
                    .unwrap_err()
                    .to_string()
                    .contains("is not a name"),
                "{name}"
            );
        }
        for (address, words) in [
            ("10.96.0.1", "inside"),
            ("127.0.0.1", "reach"),
            ("fd00::1", "one IPv4"),
        ] {
            assert!(
                try_as("a", address)
                    .unwrap_err()
                    .to_string()
                    .contains(words),
                "{address}"
            );
        }
        let ipv4_mapped = ["192.0.2.7", "::ffff:10.96.0.1"].map(|address| address.parse().unwrap());
        assert!(
            example_settings(true)
                .for_node("a", NodeRole::Worker, &ipv4_mapped)
                .is_err()
        );
    }
}
