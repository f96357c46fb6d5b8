//! The description of a cluster as one node sees it, from which its credentials and every part's
//! configuration follow.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use ipnet::{IpAdd, IpNet};
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::parts::apiserver::PodSecurity;
use crate::parts::{Part, Program};
use crate::tools::Tools;
use crate::util::joined;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const API_PORT: u16 = 6443;
/// On the loopback of every node of a lasting cluster. It leads to an API server that works.
pub const BALANCER_PORT: u16 = 6444;
pub const JOIN_PORT: u16 = 6445;
/// Where pods find their node's CoreDNS in a lasting cluster. No other machine can reach it.
pub const LOCAL_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 20, 10));
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub node: Settings,
    pub layout: Layout,
    pub tools: Tools,
    /// This program, whose subcommands are our parts.
    pub plimsoll: PathBuf,
    /// The resolver, or the file of resolvers, for names outside the cluster, if there is a way
    /// out.
    pub outside_dns: Option<String>,
    pub etcd_data: String,
    pub containerd_root: String,
    pub node_args: Vec<String>,
    /// Those of our parts for which upstream's program runs at first.
    pub upstream: Vec<Part>,
}

/// What a data folder remembers of its node. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub name: String,
    pub role: Role,
    pub ipv4: Family,
    pub ipv6: Option<Family>,
    pub cert_lifetime_seconds: u64,
    /// More names and addresses for the API server's certificate.
    pub tls_names: Vec<String>,
    /// Of the Node that the join made. A cluster's first node has none.
    pub uid: String,
    /// It was taken out of etcd, so its data is of no use to the cluster.
    pub left: bool,
    /// The first node's choice, which joins and snapshots pass on.
    #[serde(default, skip_serializing_if = "PodSecurity::is_default")]
    pub pod_security: PodSecurity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

/// The addresses of one IP version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub node: IpAddr,
    /// The range of every node's pods.
    pub pods: IpNet,
    pub services: IpNet,
}

impl Family {
    /// The first address of `services`, which Kubernetes gives to the API server.
    pub fn api_service(&self) -> IpAddr {
        match self.services.network() {
            IpAddr::V4(start) => start.saturating_add(1).into(),
            IpAddr::V6(start) => start.saturating_add(1).into(),
        }
    }
}

impl Settings {
    /// A cluster's first node, with the name and the open Pod Security that a sandbox gives it.
    pub fn first(ipv4: Family, ipv6: Option<Family>, cert_lifetime: Duration) -> Self {
        let (name, role, cert_lifetime_seconds) =
            ("node0".into(), Role::ControlPlane, cert_lifetime.as_secs());
        Self {
            name,
            role,
            ipv4,
            ipv6,
            cert_lifetime_seconds,
            tls_names: vec![],
            uid: String::new(),
            left: false,
            pod_security: PodSecurity::Open,
        }
    }

    pub fn families(&self) -> impl Iterator<Item = &Family> {
        std::iter::once(&self.ipv4).chain(&self.ipv6)
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.families().map(|family| family.node).collect()
    }

    /// One field of each family, comma-separated as upstream's flags take it.
    pub fn each<T: ToString>(&self, field: impl Fn(&Family) -> T) -> String {
        joined(self.families().map(field), ",")
    }

    /// The same cluster, as another node with these addresses has it.
    pub fn for_node(&self, name: &str, role: Role, addresses: &[IpAddr]) -> Result<Self, String> {
        let families: Vec<_> = self
            .families()
            .zip(addresses)
            .map(|(own, &node)| Family { node, ..*own })
            .collect();
        let versions =
            |addresses: &[IpAddr]| addresses.iter().map(IpAddr::is_ipv4).collect::<Vec<_>>();
        if versions(addresses) != versions(&self.addresses()) {
            let wanted = if self.ipv6.is_some() {
                "an IPv4 and then an IPv6 address"
            } else {
                "one IPv4 address"
            };
            return Err(format!("--node-ip: a node of this cluster needs {wanted}"));
        }
        for Family {
            node,
            pods,
            services,
        } in &families
        {
            // Go takes `::ffff:10.96.0.1` in a certificate for the IPv4 address.
            let is_disguised = node.to_canonical() != *node;
            if is_disguised
                || node.is_loopback()
                || node.is_unspecified()
                || node.is_multicast()
                || *node == LOCAL_DNS
            {
                return Err(format!("--node-ip: other nodes couldn't reach {node}"));
            } else if let Some(range) = [pods, services]
                .into_iter()
                .find(|range| range.contains(node))
            {
                return Err(format!(
                    "--node-ip: {node} is inside {range}, which is for pods or Services"
                ));
            }
        }
        let (name, ipv4, ipv6) = (node_name(name)?, families[0], families.get(1).copied());
        Ok(Self {
            name,
            role,
            ipv4,
            ipv6,
            uid: String::new(),
            left: false,
            ..self.clone()
        })
    }
}

/// It goes into paths, certificates and the label `kubernetes.io/hostname`.
pub fn node_name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let is_plain = label
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    match text.len() <= 63 && text.split('.').all(is_label) {
        true => Ok(text.into()),
        false => Err(format!(
            "{text:.80?} is not a name of up to 63 lower-case letters, digits, dashes and dots"
        )),
    }
}

impl Cluster {
    /// A throwaway cluster has one node for good, and so needs no elections, balancer or guard.
    pub fn is_lasting(&self) -> bool {
        self.layout.is_lasting()
    }

    pub fn is_control_plane(&self) -> bool {
        self.node.role == Role::ControlPlane
    }

    pub fn parts(&self) -> Vec<Part> {
        let is_here = |part: &Part| self.is_control_plane() || !part.is_of_control_plane();
        Part::value_variants()
            .iter()
            .copied()
            .filter(is_here)
            .collect()
    }

    pub fn program(&self, part: Part) -> Program {
        part.program_given(&self.upstream)
    }

    pub fn cert_lifetime(&self) -> Duration {
        Duration::from_secs(self.node.cert_lifetime_seconds)
    }

    /// The server in every part's kubeconfig.
    pub fn api_url(&self) -> String {
        url(
            LOOPBACK,
            if self.is_lasting() {
                BALANCER_PORT
            } else {
                API_PORT
            },
        )
    }

    pub fn dns_address(&self) -> IpAddr {
        if self.is_lasting() {
            LOCAL_DNS
        } else {
            self.node.ipv4.node
        }
    }

    pub fn containerd_state(&self) -> &'static str {
        containerd_state(self.is_lasting())
    }

    pub fn containerd_socket(&self) -> String {
        containerd_socket(self.is_lasting())
    }
}

/// On a real host the usual place may be Docker's.
fn containerd_state(is_lasting: bool) -> &'static str {
    if is_lasting {
        "/run/plimsoll/containerd"
    } else {
        "/run/containerd"
    }
}

pub fn containerd_socket(is_lasting: bool) -> String {
    format!("{}/containerd.sock", containerd_state(is_lasting))
}

pub fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

#[cfg(test)]
pub fn example_settings(dual_stack: bool, cert_lifetime: Duration) -> Settings {
    let family = |node: &str, pods: &str, services: &str| Family {
        node: node.parse().unwrap(),
        pods: pods.parse().unwrap(),
        services: services.parse().unwrap(),
    };
    let ipv4 = family("192.0.2.1", "10.244.0.0/16", "10.96.0.0/16");
    let ipv6 = family("fd00:192:2::1", "fd00:10:244::/56", "fd00:10:96::/112");
    Settings::first(ipv4, dual_stack.then_some(ipv6), cert_lifetime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_needs_a_plain_name_and_an_address_of_its_own_in_each_family() {
        let first = crate::cluster::example_settings(false, YEAR);
        let try_as = |name: &str, address: &str| {
            first.for_node(name, Role::Worker, &[address.parse().unwrap()])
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
                try_as("a", address).unwrap_err().contains(words),
                "{address}"
            );
        }
        let disguised = ["192.0.2.7", "::ffff:10.96.0.1"].map(|address| address.parse().unwrap());
        assert!(
            crate::cluster::example_settings(true, YEAR)
                .for_node("a", Role::Worker, &disguised)
                .is_err()
        );
    }
}
