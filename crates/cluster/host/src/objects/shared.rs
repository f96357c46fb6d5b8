//! What the control plane tells every host, and what a host remembers of it.
//!
//! The values are kept in etcd. Workers have no key to that, so they follow a copy in one
//! ConfigMap. Others may write there too, so a host obeys only the values that the cluster's
//! authority has signed.

use std::net::IpAddr;

use anyhow::Result;
use plimsoll_api::Client;
use plimsoll_pki::CertificateInfo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{CONFIG_MAPS, ensure, text};
use crate::credentials::{authorities, signature};
use crate::etcd::Etcd;
use crate::etcd::values::ABSENT;
use crate::keys::ring::Ring;
use crate::layout::Layout;
use crate::rotation::Rotation;

pub const NAME: &str = "plimsoll-cluster";
const FILE: &str = "cluster.json";
const FOLDER: &str = "/plimsoll/shared/";

/// Each is a key of its own, in JSON, so that their writers don't collide.
pub const SERVERS: &str = "servers";
const EPOCH: &str = "epoch";
pub const ROTATION: &str = "rotation";
pub const TOKEN_KEY: &str = "tokenKey";

/// What isn't in the ConfigMap, or isn't signed, is empty here.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    pub servers: Vec<IpAddr>,
    /// It changes when a snapshot is restored.
    pub epoch: Option<String>,
    pub rotation: Rotation,
    /// The name of the key that signs tokens, once that has changed.
    pub token_key: Option<String>,
}

impl Shared {
    pub fn parse(layout: &Layout, map: &Value) -> Result<Self> {
        fn field<T: DeserializeOwned + Default>(
            trusted: &[CertificateInfo],
            map: &Value,
            key: &str,
        ) -> T {
            let value = signed(trusted, map, key);
            if value.is_none() && map["data"][key].is_string() {
                tracing::warn!(
                    "ignoring {key} in the ConfigMap kube-system/{NAME}: no control-plane node \
                     signed it"
                );
            }
            value
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default()
        }
        let trusted = authorities::trusted(layout, authorities::CLUSTER)?;
        Ok(Self {
            servers: field(&trusted, map, SERVERS),
            epoch: field(&trusted, map, EPOCH),
            rotation: field(&trusted, map, ROTATION),
            token_key: field(&trusted, map, TOKEN_KEY),
        })
    }

    pub async fn get(layout: &Layout, client: &Client) -> Result<Self> {
        Self::parse(layout, &client.get_opt(&path()).await?.unwrap_or_default())
    }
}

fn path() -> String {
    format!("{CONFIG_MAPS}/{NAME}")
}

pub fn etcd_key(key: &str) -> String {
    format!("{FOLDER}{key}")
}

fn signature_key(key: &str) -> String {
    format!("{key}.signature")
}

fn signed<'a>(trusted: &[CertificateInfo], map: &'a Value, key: &str) -> Option<&'a str> {
    let value = map["data"][key].as_str()?;
    signature::is_genuine(
        trusted,
        &etcd_key(key),
        value,
        text(&map["data"][signature_key(key)]),
    )
    .then_some(value)
}

/// For the values of a version that neither signed them nor kept them in etcd.
pub async fn unsigned<T: DeserializeOwned>(client: &Client, key: &str) -> Result<Option<T>> {
    let map: Value = client.get_opt(&path()).await?.unwrap_or_default();
    Ok(serde_json::from_str(text(&map["data"][key])).ok())
}

/// Moves such a version's values into etcd. The list of servers is written anew at every start
/// anyway.
pub async fn take_over(layout: &Layout, etcd: &Etcd, admin: &Client) -> Result<()> {
    if let (rotation, ABSENT) = Rotation::load(etcd, admin, layout).await? {
        etcd.replace(&etcd_key(ROTATION), ABSENT, &rotation).await?;
    }
    etcd.create(
        &etcd_key(EPOCH),
        &serde_json::to_vec(&Known::load(layout)?.epoch)?,
    )
    .await
}

pub async fn set(layout: &Layout, admin: &Client, key: &str, value: &impl Serialize) -> Result<()> {
    let etcd = Etcd::local(layout).await?;
    etcd.store(&etcd_key(key), value).await?;
    publish(layout, &etcd, admin).await
}

/// Workers then start over, and fetch tokens anew if the snapshot has another key for those.
pub async fn announce_restore(layout: &Layout, admin: &Client, known: &Known) -> Result<()> {
    set(layout, admin, SERVERS, &known.servers).await?;
    set(
        layout,
        admin,
        TOKEN_KEY,
        &Ring::load(layout)?.uses.service_accounts.active,
    )
    .await?;
    set(layout, admin, EPOCH, &known.epoch).await
}

/// Writes those of etcd's values that the ConfigMap lacks, or has in another form or without a good
/// signature.
pub async fn publish(layout: &Layout, etcd: &Etcd, admin: &Client) -> Result<()> {
    let map = admin.get_opt(&path()).await?.unwrap_or_default();
    let (trusted, mut data) = (
        authorities::trusted(layout, authorities::CLUSTER)?,
        Map::new(),
    );
    for entry in etcd.folder(FOLDER).await? {
        let (key, value) = (
            entry.key.trim_start_matches(FOLDER),
            str::from_utf8(&entry.value)?,
        );
        if signed(&trusted, &map, key) != Some(value) {
            data.insert(key.into(), value.into());
            data.insert(
                signature_key(key),
                signature::sign(layout, &entry.key, value)?.into(),
            );
        }
    }
    if data.is_empty() {
        return Ok(());
    }
    if map["immutable"] == true {
        admin.delete(&path(), &json!({})).await?;
    }
    ensure(
        admin,
        CONFIG_MAPS,
        &json!({"metadata": {"name": NAME}, "data": data}),
    )
    .await
}

/// What a host needs before it can reach the API. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Known {
    /// The control-plane nodes.
    pub servers: Vec<IpAddr>,
    pub epoch: String,
    /// The epoch comes from a restore here, and the cluster hasn't been told.
    pub restored: bool,
    /// etcd has run here, or was restored.
    pub has_etcd_data: bool,
    /// The last step of an authority's rotation that was taken here.
    pub step: u64,
    /// The [`Shared::token_key`] for which this node has fetched its tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_key: Option<String>,
}

impl Known {
    pub fn load(layout: &Layout) -> Result<Self> {
        if layout.is_lasting() {
            layout.read_json(FILE)
        } else {
            Ok(layout.read_json(FILE).unwrap_or_default())
        }
    }

    pub fn save(&self, layout: &Layout) -> Result<()> {
        layout.write_json(FILE, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::authorities::tests::new_cluster;

    #[test]
    fn only_what_the_authority_signed_for_that_key_is_obeyed() {
        let [(_ours, layout), (_theirs, stranger)] = [new_cluster(), new_cluster()];
        let sign = |layout, key, value| signature::sign(layout, &etcd_key(key), value).unwrap();
        let epoch = |value: &str, signature: &str| {
            let map = json!({"data": {"epoch": value, "epoch.signature": signature}});
            Shared::parse(&layout, &map).unwrap().epoch
        };
        let (value, other) = (r#""a""#, r#""b""#);
        assert_eq!(
            epoch(value, &sign(&layout, EPOCH, value)).as_deref(),
            Some("a")
        );
        for signature in [
            sign(&layout, EPOCH, other),
            sign(&layout, TOKEN_KEY, value),
            sign(&stranger, EPOCH, value),
            String::new(),
            "A".repeat(1 << 20),
        ] {
            assert_eq!(epoch(value, &signature), None);
        }
    }
}
