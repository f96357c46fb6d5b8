//! Rewriting every Secret, so that it is encrypted with the active key.

use anyhow::{Result, bail};
use plimsoll_api::{Client, Patch, escape};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::etcd::Etcd;

const PREFIX: &str = "/registry/secrets/";
/// Pages are small because a Secret may be a megabyte, and a slow machine must get a page within
/// the timeout of one call to etcd.
const PAGE: usize = 4;

/// Succeeds only if etcd itself shows every Secret under `key`, because the former keys are dropped
/// next.
pub async fn rewrite_all(etcd: &Etcd, admin: &Client, key: &str) -> Result<()> {
    let header = format!("k8s:enc:secretbox:v1:{key}:");
    let mut after = PREFIX.to_owned();
    let mut outcome = Ok(());
    loop {
        let page = etcd.list_page(PREFIX, &after, PAGE).await?;
        let Some(last) = page.last() else {
            return outcome;
        };
        after.clone_from(&last.key);
        for entry in &page {
            if entry.value.starts_with(header.as_bytes()) {
                continue;
            }
            // A failure doesn't end the loop, so a Secret that a webhook refuses doesn't leave the
            // others unencrypted.
            if let Err(error) = rewrite(etcd, admin, &entry.key, &header).await {
                let name = entry.key.trim_start_matches(PREFIX);
                outcome = Err(
                    error.context(format!("cannot rewrite the Secret {name} with the new key"))
                );
            }
        }
    }
}

/// Sends an empty patch. The API server writes even an unchanged object if it was stored with a key
/// other than the active one.
async fn rewrite(etcd: &Etcd, admin: &Client, key: &str, header: &str) -> Result<()> {
    let (namespace, name) = key
        .trim_start_matches(PREFIX)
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
    let stored = etcd.get(key).await?;
    if stored.is_some_and(|value| !value.starts_with(header.as_bytes())) {
        answer?;
        bail!("the API server stored it in another form");
    }
    Ok(())
}
