//! Describes the cluster that a run is about to load.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde::{Deserialize, Serialize};

use crate::pod_spec::Images;

/// The `cluster` of a record in the history.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    pub server: String,
    pub version: String,
    pub nodes: usize,
    pub node_versions: Vec<String>,
    pub runtime_versions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    git_version: String,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: NodeInfo,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
    container_runtime_version: String,
}

#[derive(Deserialize)]
struct Image {
    names: Option<Vec<String>>,
}

/// Returns the cluster's description, and the images to use on it. A sandbox has images of its own,
/// since it may not reach a registry.
pub async fn describe(client: &Client) -> Result<(ClusterInfo, Images)> {
    let server = client.server().unwrap_or_default();
    let version = client
        .get::<Version>("/version")
        .await
        .with_context(|| format!("can't use the cluster at {server}"))?;
    let nodes = client
        .list::<Node>("/api/v1/nodes")
        .await
        .with_context(|| format!("can't list the nodes of {server}"))?;
    let nodes: Vec<_> = nodes.items.into_iter().map(|node| node.status).collect();
    let distinct = |field: fn(&NodeInfo) -> &String| {
        let values = nodes.iter().map(|node| field(&node.node_info).clone());
        Vec::from_iter(BTreeSet::from_iter(values))
    };
    let cluster = ClusterInfo {
        server,
        version: version.git_version,
        nodes: nodes.len(),
        node_versions: distinct(|info| &info.kubelet_version),
        runtime_versions: distinct(|info| &info.container_runtime_version),
    };
    let mut names = nodes
        .iter()
        .flat_map(|node| &node.images)
        .flat_map(|image| image.names.iter().flatten());
    let is_sandbox = std::env::var_os("PLIMSOLL_SANDBOX").is_some()
        || names.any(|name| name == Images::SANDBOX.pause);
    let images = if is_sandbox {
        Images::SANDBOX
    } else {
        Images::PUBLIC
    };
    Ok((cluster, images))
}
