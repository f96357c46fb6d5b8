//! Lists and counts objects in ways that cost the API server little.

use anyhow::{Context, Result};
use plimsoll_api::{Client, escape};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    r#continue: String,
    remaining_item_count: usize,
}

/// Counts the objects at `path`, which must have no selector. It reads one object, and etcd counts
/// the rest without reading them.
pub async fn count(client: &Client, path: &str) -> Result<usize> {
    let page: Page<IgnoredAny> = client.get(&format!("{path}?limit=1")).await?;
    Ok(page.items.len() + page.metadata.remaining_item_count)
}

/// Lists the objects at `path` that match a field selector, in larger pages than the client's own.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    fields: &str,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut token = String::new();
    loop {
        let query = format!(
            "fieldSelector={}&continue={}",
            escape(fields),
            escape(&token)
        );
        let page = client
            .get::<Page<T>>(&format!("{path}?limit=5000&{query}"))
            .await;
        let page = page.with_context(|| format!("can't list {path}"))?;
        items.extend(page.items);
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(items);
        }
    }
}
