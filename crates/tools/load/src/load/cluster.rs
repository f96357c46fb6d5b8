//! What cluster a run is about to load.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde::Deserialize;

use super::density::Images;
use crate::history::Cluster;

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
    node_info: Info,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
    container_runtime_version: String,
}

#[derive(Deserialize)]
struct Image {
    names: Option<Vec<String>>,
}

/// The cluster, and the images that suit it: a sandbox has its own, and may have no way to a
/// registry.
pub async fn describe(client: &Client) -> Result<(Cluster, Images)> {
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
    let distinct = |field: fn(&Info) -> &String| {
        nodes
            .iter()
            .map(|node| field(&node.node_info).clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    let cluster = Cluster {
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
    let sandbox = std::env::var_os("PLIMSOLL_SANDBOX").is_some()
        || names.any(|name| name == Images::SANDBOX.pause);
    Ok((
        cluster,
        if sandbox {
            Images::SANDBOX
        } else {
            Images::PUBLIC
        },
    ))
}
