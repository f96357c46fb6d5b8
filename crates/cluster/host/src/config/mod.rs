//! What a node is: its settings, the parts that it runs, and its paths, ports and programs.
//!
//! [`HostConfig`] brings these together. Every certificate, flag and configuration file follows
//! from it.

mod endpoints;
mod extra_args;
mod layout;
pub(crate) mod node_file;
mod part;
mod settings;
pub mod tools;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::endpoints::{API_PORT, BALANCER_PORT, LOCAL_DNS, LOOPBACK, containerd_socket, url};
pub(crate) use self::endpoints::{
    DNS_HEALTH_PORT, ETCD_CLIENT_PORT, ETCD_HEALTH_PORT, ETCD_PEER_PORT, JOIN_PORT, METRICS_PORT,
    METRICS_SERVICE, NODE_HEALTH_PORT, PROXY_HEALTH_PORT, etcd_client_url, etcd_peer_url,
    metrics_host,
};
pub(crate) use self::extra_args::ExtraArgs;
pub(crate) use self::layout::LASTING_LOGS;
pub use self::layout::{DEFAULT_DATA_DIR, FolderLayout};
pub use self::part::{Part, Program};
#[cfg(test)]
pub(crate) use self::settings::example_settings;
pub use self::settings::{HostSettings, IpFamily, NodeRole, PodSecurity};
pub(crate) use self::settings::{YEAR, validate_node_name};
pub use self::tools::Tools;

/// Everything that a host needs to know to run its node. This is a wire format of the control
/// socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostConfig {
    /// What stays the same from one run to the next.
    pub node: HostSettings,
    /// Where the node's files are.
    pub layout: FolderLayout,
    /// Where upstream's programs are.
    pub tools: Tools,
    /// This program, whose subcommands are our parts.
    pub plimsoll: PathBuf,
    /// Where CoreDNS forwards names outside the cluster: an address, or a `resolv.conf`. `None` if
    /// there is no resolver.
    pub outside_dns: Option<String>,
    /// etcd's data folder.
    pub etcd_data: String,
    /// containerd's folder for images and containers.
    pub containerd_root: String,
    /// The user's extra arguments for the node agent.
    pub node_args: Vec<String>,
    /// The parts that start with upstream's program although we have our own.
    pub upstream: Vec<Part>,
}

impl HostConfig {
    /// Whether the cluster outlives this process. A throwaway cluster only ever has one node, so it
    /// needs no elections, balancer or quorum guard.
    pub(crate) fn is_lasting(&self) -> bool {
        self.layout.is_lasting()
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.node.role == NodeRole::ControlPlane
    }

    /// Whether pods' cgroups are made through systemd. A sandbox's files are written outside it,
    /// where systemd may run, and there is none inside.
    pub(crate) fn uses_systemd_driver(&self) -> bool {
        self.is_lasting() && crate::util::has_systemd()
    }

    /// The parts that this node runs.
    pub(crate) fn parts(&self) -> Vec<Part> {
        Part::for_role(self.node.role).collect()
    }

    /// The program that a part starts with.
    pub(crate) fn program(&self, part: Part) -> Program {
        part.program_given(&self.upstream)
    }

    pub(crate) fn cert_lifetime(&self) -> Duration {
        Duration::from_secs(self.node.cert_lifetime_seconds)
    }

    /// The server in every part's kubeconfig.
    pub(crate) fn api_url(&self) -> String {
        let port = if self.is_lasting() {
            BALANCER_PORT
        } else {
            API_PORT
        };
        url(LOOPBACK, port)
    }

    /// The address at which pods reach CoreDNS.
    pub(crate) fn dns_address(&self) -> IpAddr {
        if self.is_lasting() {
            LOCAL_DNS
        } else {
            self.node.ipv4.node
        }
    }

    pub(crate) fn containerd_state(&self) -> &'static str {
        endpoints::containerd_state(self.is_lasting())
    }

    pub(crate) fn containerd_socket(&self) -> String {
        containerd_socket(self.is_lasting())
    }
}
