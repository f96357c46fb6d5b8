//! What the control plane tells every host.
//!
//! The values are kept in etcd. Workers can't read etcd, so hosts watch a copy in one ConfigMap.
//! Others may be able to write that too, so a host obeys only the values that the cluster's
//! authority has signed.

use std::net::IpAddr;

use anyhow::Result;
use plimsoll_api::Client;
use plimsoll_model::Version;
use plimsoll_pki::CertificateInfo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::ca_progress::{CaRotation, RotationKeys};
use super::host_state::HostState;
use crate::api::{CONFIG_MAPS, ensure_object, text};
use crate::config::FolderLayout;
use crate::etcd::{ABSENT, Etcd};
use crate::pki::key_ring::KeyRing;
use crate::pki::{authorities, signature};

/// The name of the ConfigMap in `kube-system`.
pub const NAME: &str = "plimsoll-cluster";
const PREFIX: &str = "/plimsoll/shared/";

// Each value has a key of its own, so that their writers don't conflict.
pub const SERVERS: &str = "servers";
const EPOCH: &str = "epoch";
pub const ROTATION: &str = "rotation";
pub const TOKEN_KEY: &str = "tokenKey";
pub const KUBERNETES: &str = "kubernetes";

/// The signed values in the ConfigMap. A value that is missing or unsigned is empty here.
#[derive(Clone, Debug, Default)]
pub struct ClusterInfo {
    /// The addresses of the control-plane nodes.
    pub servers: Vec<IpAddr>,
    /// It changes when a snapshot is restored.
    pub epoch: Option<String>,
    pub rotation: CaRotation,
    /// The name of the key that signs tokens, once that key has been replaced.
    pub token_key: Option<String>,
    /// The version that every API server has reached. It is never lowered.
    pub kubernetes: Option<Version>,
}

impl ClusterInfo {
    pub fn parse(layout: &FolderLayout, map: &Value) -> Result<Self> {
        let trusted = authorities::trusted(layout, authorities::CLUSTER)?;
        Ok(Self {
            servers: parse_field(&trusted, map, SERVERS),
            epoch: parse_field(&trusted, map, EPOCH),
            rotation: parse_field(&trusted, map, ROTATION),
            token_key: parse_field(&trusted, map, TOKEN_KEY),
            kubernetes: parse_field(&trusted, map, KUBERNETES),
        })
    }

    pub async fn get(layout: &FolderLayout, client: &Client) -> Result<Self> {
        Self::parse(layout, &get_config_map(client).await?)
    }
}

fn parse_field<T: DeserializeOwned + Default>(
    trusted: &[CertificateInfo],
    map: &Value,
    key: &str,
) -> T {
    let Some(value) = signed_value(trusted, map, key) else {
        if map["data"][key].is_string() {
            tracing::warn!(
                "ignoring {key} in the ConfigMap kube-system/{NAME}: no control-plane node signed \
                 it"
            );
        }
        return T::default();
    };
    serde_json::from_str(value).unwrap_or_default()
}

/// A key's value in the ConfigMap, if it has a valid signature.
fn signed_value<'a>(trusted: &[CertificateInfo], map: &'a Value, key: &str) -> Option<&'a str> {
    let value = map["data"][key].as_str()?;
    let signature = text(&map["data"][signature_key(key)]);
    signature::is_genuine(trusted, &etcd_key(key), value, signature).then_some(value)
}

/// The ConfigMap, or null if there is none.
async fn get_config_map(client: &Client) -> Result<Value> {
    Ok(client.get_opt(&path()).await?.unwrap_or_default())
}

fn path() -> String {
    format!("{CONFIG_MAPS}/{NAME}")
}

/// Where etcd holds the value for a key of the ConfigMap.
pub fn etcd_key(key: &str) -> String {
    format!("{PREFIX}{key}")
}

fn signature_key(key: &str) -> String {
    format!("{key}.signature")
}

/// Writes a value to etcd, and publishes it.
pub async fn set(
    layout: &FolderLayout,
    admin: &Client,
    key: &str,
    value: &impl Serialize,
) -> Result<()> {
    let etcd = Etcd::local(layout).await?;
    etcd.store(&etcd_key(key), value).await?;
    publish(layout, &etcd, admin).await
}

/// Tells the hosts of a restore on this node. Workers then restart their parts, and fetch new
/// tokens if the snapshot has another signing key.
pub async fn announce_restore(
    layout: &FolderLayout,
    admin: &Client,
    state: &HostState,
) -> Result<()> {
    set(layout, admin, SERVERS, &state.servers).await?;
    let token_key = KeyRing::load(layout)?.key_sets.service_accounts.active;
    set(layout, admin, TOKEN_KEY, &token_key).await?;
    set(layout, admin, EPOCH, &state.epoch).await
}

/// Copies to the ConfigMap each of etcd's values that is missing there, differs, or has no valid
/// signature.
pub async fn publish(layout: &FolderLayout, etcd: &Etcd, admin: &Client) -> Result<()> {
    let map = get_config_map(admin).await?;
    let trusted = authorities::trusted(layout, authorities::CLUSTER)?;
    let mut data = Map::new();
    for entry in etcd.list(PREFIX).await? {
        let key = entry.key.trim_start_matches(PREFIX);
        let value = str::from_utf8(&entry.value)?;
        if signed_value(&trusted, &map, key) != Some(value) {
            let signature = signature::sign(layout, &entry.key, value)?;
            data.insert(key.into(), value.into());
            data.insert(signature_key(key), signature.into());
        }
    }
    if data.is_empty() {
        return Ok(());
    }
    if map["immutable"] == true {
        admin.delete(&path(), &json!({})).await?;
    }
    let update = json!({"metadata": {"name": NAME}, "data": data});
    ensure_object(admin, CONFIG_MAPS, &update).await
}

/// The rotation of the authorities, with its revision in etcd.
///
/// An earlier version kept it only in the ConfigMap, unsigned. From that we take only how far the
/// rotation got.
pub async fn load_rotation(
    layout: &FolderLayout,
    etcd: &Etcd,
    admin: &Client,
) -> Result<(CaRotation, u64)> {
    if let Some(found) = etcd.load(&etcd_key(ROTATION)).await? {
        return Ok(found);
    }
    let map = get_config_map(admin).await?;
    let unsigned: CaRotation =
        serde_json::from_str(text(&map["data"][ROTATION])).unwrap_or_default();
    let mut rotation = CaRotation {
        step: unsigned.step,
        ..CaRotation::default()
    };
    // A rotation whose keys aren't in etcd never began.
    rotation.unfinished =
        unsigned.unfinished && etcd.get(&rotation.keys_location()).await?.is_some();
    if rotation.unfinished {
        rotation.trust = RotationKeys::trust_bundle(etcd, layout, &rotation).await?;
    }
    Ok((rotation, ABSENT))
}

/// Moves an earlier version's values into etcd. The list of servers is left out, since every start
/// writes it again.
pub async fn migrate(layout: &FolderLayout, etcd: &Etcd, admin: &Client) -> Result<()> {
    if let (rotation, ABSENT) = load_rotation(layout, etcd, admin).await? {
        etcd.replace(&etcd_key(ROTATION), ABSENT, &rotation).await?;
    }
    let epoch = HostState::load(layout)?.epoch;
    etcd.create(&etcd_key(EPOCH), &epoch).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::test_cluster;

    #[test]
    fn only_what_the_authority_signed_for_that_key_is_obeyed() {
        let (_ours, layout) = test_cluster();
        let (_theirs, stranger) = test_cluster();
        let sign = |layout, key, value| signature::sign(layout, &etcd_key(key), value).unwrap();
        let epoch = |value: &str, signature: &str| {
            let map = json!({"data": {"epoch": value, "epoch.signature": signature}});
            ClusterInfo::parse(&layout, &map).unwrap().epoch
        };
        let value = r#""a""#;
        let other = r#""b""#;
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
