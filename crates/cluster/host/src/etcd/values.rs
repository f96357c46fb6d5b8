//! Our own values in etcd, as JSON. They lie outside `/registry`, so only a control-plane node can
//! read or write them.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Etcd;
use crate::objects::{items, text};

/// The revision of a key that doesn't exist.
pub const ABSENT: u64 = 0;

pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// Of its last change.
    pub revision: u64,
}

impl Entry {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.value)
            .with_context(|| format!("{} in etcd is damaged", self.key))
    }

    fn from_answer(found: &Value) -> Result<Self> {
        Ok(Self {
            key: String::from_utf8(BASE64_STANDARD.decode(text(&found["key"]))?)?,
            value: BASE64_STANDARD.decode(text(&found["value"]))?,
            revision: text(&found["mod_revision"]).parse()?,
        })
    }
}

impl Etcd {
    /// A value, and the revision of its last change.
    pub async fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, u64)>> {
        let found = self
            .range(json!({"key": BASE64_STANDARD.encode(key)}))
            .await?;
        found
            .first()
            .map(|entry| Ok((entry.parse()?, entry.revision)))
            .transpose()
    }

    /// All keys in a folder, whose name ends with a slash.
    pub async fn folder(&self, folder: &str) -> Result<Vec<Entry>> {
        self.page(folder, folder, 0).await
    }

    /// The first `limit` keys in a folder that come after `after`. A limit of 0 means all.
    pub async fn page(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<Entry>> {
        // '0' is the character after '/'.
        let end = format!("{}0", folder.trim_end_matches('/'));
        let [start, end] = [format!("{after}\0"), end].map(|key| BASE64_STANDARD.encode(key));
        self.range(json!({"key": start, "range_end": end, "limit": limit}))
            .await
    }

    async fn range(&self, request: Value) -> Result<Vec<Entry>> {
        items(&self.call("kv/range", request).await?["kvs"])
            .iter()
            .map(Entry::from_answer)
            .collect()
    }

    pub async fn store(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.call("kv/put", put(key, value)?).await.map(drop)
    }

    /// Stores the value unless someone has changed the key since `revision`.
    pub async fn replace(&self, key: &str, revision: u64, value: &impl Serialize) -> Result<()> {
        self.store_while((key, revision), key, value).await
    }

    /// Stores the value only if the key in `guard` still has that revision.
    pub async fn store_while(
        &self,
        guard: (&str, u64),
        key: &str,
        value: &impl Serialize,
    ) -> Result<()> {
        self.guarded(guard, json!({"request_put": put(key, value)?}))
            .await
    }

    /// Deletes the key unless someone has changed it since it was read.
    pub async fn discard(&self, entry: &Entry) -> Result<()> {
        let delete = json!({"request_delete_range": {"key": BASE64_STANDARD.encode(&entry.key)}});
        self.guarded((&entry.key, entry.revision), delete).await
    }

    async fn guarded(&self, (key, revision): (&str, u64), operation: Value) -> Result<()> {
        let is_unchanged = json!({
            "key": BASE64_STANDARD.encode(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision.to_string(),
        });
        let answer = self
            .call(
                "kv/txn",
                json!({"compare": [is_unchanged], "success": [operation]}),
            )
            .await?;
        ensure!(
            answer["succeeded"] == true,
            "another control-plane node changed {key} in etcd meanwhile"
        );
        Ok(())
    }
}

fn put(key: &str, value: &impl Serialize) -> Result<Value> {
    Ok(
        json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(serde_json::to_vec(value)?)}),
    )
}
