//! Helpers for reading and writing API objects as JSON.

use anyhow::{Context, Result};
use plimsoll_api::{Client, Patch, escape};
use serde_json::{Value, json};

/// The ConfigMaps of `kube-system`, which nodes can't write.
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escape(name))
}

/// Creates the object, or merges its fields into the one that exists.
pub async fn ensure_object(client: &Client, collection: &str, object: &Value) -> Result<()> {
    let name = text(&object["metadata"]["name"]);
    let written = match client.post::<Value>(collection, object).await {
        Err(error) if error.code() == Some(409) => {
            let path = format!("{collection}/{}", escape(name));
            client.patch(&path, Patch::Merge, object).await
        }
        outcome => outcome,
    };
    written.with_context(|| format!("cannot write {collection}/{name}"))?;
    Ok(())
}

pub async fn annotate_node(client: &Client, node: &str, key: &str, value: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    client
        .patch::<Value>(&node_path(node), Patch::Merge, &patch)
        .await?;
    Ok(())
}

/// A JSON string's text. Any other value reads as empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array's items. Any other value reads as empty.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a Pod's or a Node's `Ready` condition is true.
pub fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
