//! `cluster.json`: what a host remembers about its cluster between runs.

use std::net::IpAddr;

use anyhow::Result;
use plimsoll_model::Version;
use serde::{Deserialize, Serialize};

use crate::config::FolderLayout;

const FILE: &str = "cluster.json";

/// What a host must know before it can reach the API. This is a stored format, and part of the join
/// protocol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostState {
    /// The addresses of the control-plane nodes.
    pub servers: Vec<IpAddr>,
    /// A random value that each restore of a snapshot replaces.
    pub epoch: String,
    /// The epoch comes from a restore on this node, and the other nodes haven't been told yet.
    pub restored: bool,
    /// etcd has run on this node, or was restored here.
    pub has_etcd_data: bool,
    /// The last step of a rotation of the authorities that this node has taken.
    pub step: u64,
    /// The name of the signing key for which this node has fetched its tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_key: Option<String>,
    /// The version of Kubernetes that this node runs. A folder from before it was recorded has none
    /// until its next start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
}

impl HostState {
    /// A lasting node must have the file. A throwaway node starts without it.
    pub fn load(layout: &FolderLayout) -> Result<Self> {
        if layout.is_lasting() {
            layout.read_json(FILE)
        } else {
            Ok(layout.read_json(FILE).unwrap_or_default())
        }
    }

    pub fn save(&self, layout: &FolderLayout) -> Result<()> {
        layout.write_json(FILE, self)
    }
}
