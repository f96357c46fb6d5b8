//! Rewriting every Secret with the active key.

use anyhow::{Result, bail};
use plimsoll_api::{Client, Patch, escape};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::etcd::Etcd;

const FOLDER: &str = "/registry/secrets/";
/// A Secret may have a megabyte, and a slow machine must get a page within the time limit of a call
/// to etcd.
const PAGE: usize = 4;

/// Succeeds only when etcd itself shows every Secret under this key, since the former keys are
/// dropped next.
pub async fn rewrite_all(etcd: &Etcd, admin: &Client, key: &str) -> Result<()> {
    let prefix = format!("k8s:enc:secretbox:v1:{key}:");
    let (mut after, mut failure) = (FOLDER.to_owned(), None);
    loop {
        let page = etcd.page(FOLDER, &after, PAGE).await?;
        let Some(last) = page.last() else {
            return failure.map_or(Ok(()), Err);
        };
        after.clone_from(&last.key);
        for entry in page
            .iter()
            .filter(|entry| !entry.value.starts_with(prefix.as_bytes()))
        {
            // One that a webhook refuses doesn't keep the others in the clear.
            if let Err(error) = rewrite(etcd, admin, &entry.key, &prefix).await {
                let name = entry.key.trim_start_matches(FOLDER);
                failure = Some(
                    error.context(format!("cannot rewrite the Secret {name} with the new key")),
                );
            }
        }
    }
}

/// The API server writes even an unchanged object if it was stored with another key than the active
/// one.
async fn rewrite(etcd: &Etcd, admin: &Client, key: &str, prefix: &str) -> Result<()> {
    let (namespace, name) = key
        .trim_start_matches(FOLDER)
        .split_once('/')
        .unwrap_or_default();
    let path = format!(
        "/api/v1/namespaces/{}/secrets/{}",
        escape(namespace),
        escape(name)
    );
    let answer = admin
        .patch::<IgnoredAny>(&path, Patch::Merge, &json!({}))
        .await;
    if etcd
        .get(key)
        .await?
        .is_some_and(|value| !value.starts_with(prefix.as_bytes()))
    {
        answer?;
        bail!("the API server stored it in another form");
    }
    Ok(())
}
