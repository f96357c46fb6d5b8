//! The versions that nodes have published on their Node objects.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_model::Version;
use serde::Serialize;
use serde_json::Value;

use crate::api::text;
use crate::config::FolderLayout;
use crate::config::tools::KUBERNETES_PROGRAMS;
use crate::pki::{kubeconfig, tokens};
use crate::state::node_records::CONTROL_PLANE_LABEL;

/// A Node's annotation, with its [`Programs`] as JSON. This is a wire format.
pub const ANNOTATION: &str = "plimsoll.io/versions";
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// Each program's version, by its name.
pub type Programs = BTreeMap<String, Version>;

/// What one node runs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeVersions {
    pub name: String,
    #[serde(rename = "controlPlane")]
    pub is_control_plane: bool,
    pub programs: Programs,
}

impl NodeVersions {
    fn of(node: &Value) -> Self {
        let metadata = &node["metadata"];
        let reported = serde_json::from_str(text(&metadata["annotations"][ANNOTATION]));
        // A node that no host of ours runs still has an agent, which tells its version.
        let programs: Programs = reported.unwrap_or_else(|_| {
            let agent = Version::find_in(text(&node["status"]["nodeInfo"]["kubeletVersion"]));
            agent
                .map(|version| ("kubelet".into(), version))
                .into_iter()
                .collect()
        });
        Self {
            name: text(&metadata["name"]).into(),
            // A node can write its annotations, but not this label.
            is_control_plane: metadata["labels"][CONTROL_PLANE_LABEL].is_string(),
            programs,
        }
    }

    /// The version of its API server.
    pub fn server(&self) -> Option<Version> {
        self.programs.get("kube-apiserver").copied()
    }

    /// The oldest version among its programs of Kubernetes.
    pub fn oldest(&self) -> Option<Version> {
        let versions = KUBERNETES_PROGRAMS
            .iter()
            .flat_map(|&name| self.programs.get(name));
        versions.min().copied()
    }
}

/// It uses kube-proxy's token, because a node's own identity may not list other Nodes.
pub async fn list(layout: &FolderLayout) -> Result<Vec<NodeVersions>> {
    let identity = tokens::PROXY.identity;
    let client = kubeconfig::client_with_timeout(layout, identity, LIST_TIMEOUT).await?;
    let listing = client.list::<Value>("/api/v1/nodes").await?;
    ensure!(listing.unreadable.is_empty(), "a Node can't be read");
    Ok(listing.items.iter().map(NodeVersions::of).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_node_without_a_usable_report_has_its_agents_version() {
        let node = |report: &str| {
            NodeVersions::of(&json!({
                "metadata": {"annotations": {ANNOTATION: report}},
                "status": {"nodeInfo": {"kubeletVersion": "v1.9.0+plimsoll.0.1.0"}},
            }))
        };
        let reported = node(r#"{"kube-apiserver": "1.8.2", "etcd": "1.0.0"}"#);
        assert!(!reported.is_control_plane, "a worker can claim anything");
        assert_eq!(reported.oldest(), "1.8.2".parse().ok());
        assert_eq!(node("{").oldest(), "1.9.0".parse().ok());
    }
}
