//! Reading and writing keys.
//!
//! Our own values are JSON. Their keys lie outside `/registry`, so they can't be reached through
//! the Kubernetes API.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Etcd;
use crate::api::{items, text};

/// The revision of a key that doesn't exist.
pub const ABSENT: u64 = 0;

/// A key with its value.
pub struct KeyValue {
    pub key: String,
    pub value: Vec<u8>,
    /// The revision of the key's last change.
    pub revision: u64,
}

impl KeyValue {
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
    /// A key's raw value.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let found = self
            .call("kv/range", json!({"key": BASE64_STANDARD.encode(key)}))
            .await?;
        Ok(found["kvs"][0]["value"]
            .as_str()
            .map(|value| BASE64_STANDARD.decode(value))
            .transpose()?)
    }

    /// A key's JSON value, and the revision of its last change.
    pub async fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, u64)>> {
        let found = self
            .range(json!({"key": BASE64_STANDARD.encode(key)}))
            .await?;
        found
            .first()
            .map(|entry| Ok((entry.parse()?, entry.revision)))
            .transpose()
    }

    /// All the keys that start with `prefix`, which must end with a slash.
    pub async fn list(&self, prefix: &str) -> Result<Vec<KeyValue>> {
        self.list_page(prefix, prefix, 0).await
    }

    /// As [`Self::list`], but only the first `limit` keys that come after `after`. A limit of 0
    /// means all.
    pub async fn list_page(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<KeyValue>> {
        // '0' is the character after '/'.
        let end = format!("{}0", prefix.trim_end_matches('/'));
        let end = BASE64_STANDARD.encode(end);
        let start = BASE64_STANDARD.encode(format!("{after}\0"));
        self.range(json!({"key": start, "range_end": end, "limit": limit}))
            .await
    }

    async fn range(&self, request: Value) -> Result<Vec<KeyValue>> {
        items(&self.call("kv/range", request).await?["kvs"])
            .iter()
            .map(KeyValue::from_answer)
            .collect()
    }

    /// Writes a value unconditionally.
    pub async fn store(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.call("kv/put", put_request(key, value)?)
            .await
            .map(drop)
    }

    /// Writes a value only if the key doesn't exist. A key that does exist is no error.
    pub async fn create(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let put = json!({"request_put": put_request(key, value)?});
        self.transaction(is_absent(key), put).await.map(drop)
    }

    /// Writes a value, or fails if the key has changed since `revision`.
    pub async fn replace(&self, key: &str, revision: u64, value: &impl Serialize) -> Result<()> {
        self.store_if_unchanged((key, revision), key, value).await
    }

    /// Writes a value, or fails if the key in `guard` no longer has the revision in `guard`.
    pub async fn store_if_unchanged(
        &self,
        guard: (&str, u64),
        key: &str,
        value: &impl Serialize,
    ) -> Result<()> {
        self.guarded(guard, json!({"request_put": put_request(key, value)?}))
            .await
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call(
            "kv/deleterange",
            json!({"key": BASE64_STANDARD.encode(key)}),
        )
        .await
        .map(drop)
    }

    /// Deletes a key, or fails if it has changed since it was read.
    pub async fn delete_if_unchanged(&self, entry: &KeyValue) -> Result<()> {
        let delete = json!({"request_delete_range": {"key": BASE64_STANDARD.encode(&entry.key)}});
        self.guarded((&entry.key, entry.revision), delete).await
    }

    async fn guarded(&self, (key, revision): (&str, u64), operation: Value) -> Result<()> {
        let is_unchanged = json!({
            "key": BASE64_STANDARD.encode(key),
            "target": "MOD",
            "result": "EQUAL",
            "mod_revision": revision.to_string(),
        });
        ensure!(
            self.transaction(is_unchanged, operation).await?,
            "another control-plane node changed {key} in etcd meanwhile"
        );
        Ok(())
    }

    /// Carries out `operation` if `condition` holds, and returns whether it did.
    pub(super) async fn transaction(&self, condition: Value, operation: Value) -> Result<bool> {
        let request = json!({"compare": [condition], "success": [operation]});
        Ok(self.call("kv/txn", request).await?["succeeded"] == true)
    }
}

/// The condition that a key doesn't exist.
pub(super) fn is_absent(key: &str) -> Value {
    let key = BASE64_STANDARD.encode(key);
    json!({"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"})
}

fn put_request(key: &str, value: &impl Serialize) -> Result<Value> {
    let value = BASE64_STANDARD.encode(serde_json::to_vec(value)?);
    Ok(json!({"key": BASE64_STANDARD.encode(key), "value": value}))
}
