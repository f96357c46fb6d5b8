//! The description of a cluster, from which its credentials and every part's configuration follow.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::tools::Tools;

pub const API_PORT: u16 = 6443;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub layout: Layout,
    pub tools: Tools,
    /// This program, whose subcommands are our parts.
    pub plimsoll: PathBuf,
    pub node_name: String,
    pub ipv4: Family,
    pub ipv6: Option<Family>,
    /// The resolver for names outside the cluster, if there is a way out.
    pub outside_dns: Option<String>,
    pub etcd_data: String,
    pub containerd_root: String,
    pub node_args: Vec<String>,
}

/// The addresses of one IP version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    pub node: String,
    /// The range of every node's pods.
    pub pods: String,
    /// This node's share of `pods`.
    pub node_pods: String,
    pub services: String,
    /// The first address of `services`, which Kubernetes gives to the API server.
    pub api_service: String,
}

impl Cluster {
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        std::iter::once(&self.ipv4).chain(&self.ipv6)
    }

    /// One field of each family, comma-separated as upstream's flags take it.
    pub fn each(&self, field: impl Fn(&Family) -> &String) -> String {
        self.families().map(|family| field(family).as_str()).collect::<Vec<_>>().join(",")
    }
}
