//! The objects that a cluster of ours has beyond Kubernetes' own.

pub mod extras;
pub mod guard;
pub mod records;
pub mod roles;
pub mod shared;

use anyhow::{Context, Result};
use plimsoll_api::{Client, Patch, escape};
use serde_json::Value;

/// Nodes can't write here.
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escape(name))
}

/// Creates the object, or sets these fields of the one that is there.
pub async fn ensure(client: &Client, collection: &str, object: &Value) -> Result<()> {
    let name = text(&object["metadata"]["name"]);
    let written = match client.post::<Value>(collection, object).await {
        Err(error) if error.code() == Some(409) => {
            client
                .patch(
                    &format!("{collection}/{}", escape(name)),
                    Patch::Merge,
                    object,
                )
                .await
        }
        outcome => outcome,
    };
    written
        .map(drop)
        .with_context(|| format!("cannot write {collection}/{name}"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}
