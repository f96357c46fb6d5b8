//! What the control plane tells every host, in one ConfigMap, and what a host remembers of it.

use std::net::IpAddr;

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CONFIG_MAPS, ensure, text};
use crate::layout::Layout;
use crate::rotation::Rotation;

pub const NAME: &str = "plimsoll-cluster";
const FILE: &str = "cluster.json";

/// Each field is a key of its own, in JSON, so that their writers don't collide.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    pub servers: Vec<IpAddr>,
    /// It changes when a snapshot is restored.
    pub epoch: String,
    pub rotation: Rotation,
    pub version: String,
}

impl Shared {
    pub fn parse(map: &Value) -> Result<Self> {
        fn field<T: Default + serde::de::DeserializeOwned>(map: &Value, key: &str) -> Result<T> {
            let parsed = map["data"][key].as_str().map(serde_json::from_str).transpose();
            Ok(parsed
                .with_context(|| format!("{key} in the ConfigMap kube-system/{NAME} is damaged"))?
                .unwrap_or_default())
        }
        let version = text(&map["metadata"]["resourceVersion"]).into();
        Ok(Self {
            servers: field(map, "servers")?,
            epoch: field(map, "epoch")?,
            rotation: field(map, "rotation")?,
            version,
        })
    }

    pub async fn get(client: &Client) -> Result<Self> {
        Self::parse(&client.get_opt(&path()).await?.unwrap_or_default())
    }
}

pub fn path() -> String {
    format!("{CONFIG_MAPS}/{NAME}")
}

pub async fn set(client: &Client, key: &str, value: &impl Serialize) -> Result<()> {
    let map = json!({"metadata": {"name": NAME}, "data": {key: serde_json::to_string(value)?}});
    ensure(client, CONFIG_MAPS, &map).await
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
}

impl Known {
    pub fn load(layout: &Layout) -> Result<Self> {
        if layout.is_lasting() { layout.read_json(FILE) } else { Ok(layout.read_json(FILE).unwrap_or_default()) }
    }

    pub fn save(&self, layout: &Layout) -> Result<()> {
        layout.write_json(FILE, self)
    }
}
