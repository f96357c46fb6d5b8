//! The record of each node's join, which says what names its certificates may hold. A record is
//! valid while its Node exists.
//!
//! Records are kept in etcd, where the API can't reach them. Each has a copy in a ConfigMap, for
//! operators to read. Earlier versions had only the ConfigMaps, so those are authoritative until
//! every control-plane node has been upgraded.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Result;
use plimsoll_api::{Client, Patch, escape};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key_state;
use crate::api::{CONFIG_MAPS, ensure_object, node_path, text};
use crate::config::{HostSettings, NodeRole};
use crate::etcd::{ABSENT, Etcd};

const LABEL: &str = "plimsoll.io/node-record";
const PREFIX: &str = "/plimsoll/nodes/";
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// What a node joined as. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: String,
    pub uid: String,
    pub role: NodeRole,
    /// All the addresses that its certificates may name.
    pub addresses: Vec<IpAddr>,
}

/// A record whose Node still exists.
pub struct LiveNode {
    pub record: NodeRecord,
    /// The Node's metadata, or null if the Node can't be read.
    pub metadata: Value,
}

/// Records a node. It also gives the Node its role labels, which a node may not set itself.
pub async fn register(etcd: &Etcd, client: &Client, node: &HostSettings, uid: &str) -> Result<()> {
    let mut addresses = node.addresses();
    let mut labels = json!({"node-role.kubernetes.io/worker": ""});
    if node.role == NodeRole::ControlPlane {
        addresses.extend(node.tls_addresses());
        labels[CONTROL_PLANE_LABEL] = json!("");
    }
    let record = NodeRecord {
        name: node.name.clone(),
        uid: uid.into(),
        role: node.role,
        addresses,
    };
    etcd.store(&etcd_key(&node.name), &record).await?;
    match ensure_object(client, CONFIG_MAPS, &record.to_config_map()?).await {
        // Someone may have made the copy immutable, which must not keep the node out.
        Err(error) if !config_maps_are_authoritative(etcd).await? => tracing::warn!("{error:#}"),
        outcome => outcome?,
    }
    let patch = json!({"metadata": {"labels": labels}});
    client
        .patch::<Value>(&node_path(&node.name), Patch::Merge, &patch)
        .await?;
    Ok(())
}

impl NodeRecord {
    fn to_config_map(&self) -> Result<Value> {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid});
        Ok(json!({
            "metadata": {
                "name": format!("plimsoll-node-{}", self.name),
                "labels": {LABEL: ""},
                "ownerReferences": [owner],
            },
            "data": {"record": serde_json::to_string(self)?},
        }))
    }
}

/// The record for the Node with this name, if that Node still exists.
pub async fn get(etcd: &Etcd, client: &Client, name: &str) -> Result<Option<NodeRecord>> {
    let record = if config_maps_are_authoritative(etcd).await? {
        let records = from_config_maps(client).await?;
        records.into_iter().find(|record| record.name == name)
    } else {
        etcd.load(&etcd_key(name)).await?.map(|(record, _)| record)
    };
    let Some(record) = record else {
        return Ok(None);
    };
    let node: Value = client.get_opt(&node_path(name)).await?.unwrap_or_default();
    Ok((node["metadata"]["uid"] == record.uid).then_some(record))
}

/// All the records whose Node still exists, with control-plane nodes first.
pub async fn live(etcd: &Etcd, client: &Client) -> Result<Vec<LiveNode>> {
    let records = if config_maps_are_authoritative(etcd).await? {
        from_config_maps(client).await?
    } else {
        let entries = etcd.list(PREFIX).await?;
        entries
            .iter()
            .map(|entry| entry.parse())
            .collect::<Result<_>>()?
    };
    let mut nodes = nodes_by_uid(client).await?;
    let mut live = Vec::new();
    for record in records {
        if let Some(metadata) = nodes.remove(&record.uid) {
            live.push(LiveNode { record, metadata });
        }
    }
    live.sort_by_key(|node| node.record.role);
    Ok(live)
}

/// Removes the records whose Node is gone.
pub async fn prune(etcd: &Etcd, client: &Client) -> Result<()> {
    // A Node is created before its record, so the records must be read first.
    let entries = etcd.list(PREFIX).await?;
    let nodes = nodes_by_uid(client).await?;
    for entry in entries {
        if !nodes.contains_key(&entry.parse::<NodeRecord>()?.uid) {
            etcd.delete_if_unchanged(&entry).await?;
        }
    }
    Ok(())
}

/// Copies an earlier version's records into etcd. It fails once the ConfigMaps are no longer
/// authoritative.
pub async fn migrate(etcd: &Etcd, client: &Client) -> Result<()> {
    for record in from_config_maps(client).await? {
        etcd.store_if_unchanged((key_state::PLAN, ABSENT), &etcd_key(&record.name), &record)
            .await?;
    }
    Ok(())
}

/// The key plan appears in etcd once every control-plane node has been upgraded.
async fn config_maps_are_authoritative(etcd: &Etcd) -> Result<bool> {
    Ok(etcd.get(key_state::PLAN).await?.is_none())
}

async fn from_config_maps(client: &Client) -> Result<Vec<NodeRecord>> {
    let path = format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL));
    let mut records = Vec::new();
    for map in client.list::<Value>(&path).await?.items {
        let name = text(&map["metadata"]["name"]);
        match serde_json::from_str(text(&map["data"]["record"])) {
            Ok(record) => records.push(record),
            Err(error) => tracing::warn!("the ConfigMap kube-system/{name} is damaged: {error}"),
        }
    }
    Ok(records)
}

/// Each Node's metadata. A Node that can't be read still exists, and has null here.
async fn nodes_by_uid(client: &Client) -> Result<HashMap<String, Value>> {
    let client =
        client.with_accept("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let listing = client.list::<Value>("/api/v1/nodes").await?;
    let mut nodes = HashMap::new();
    for mut node in listing.items {
        let metadata = node["metadata"].take();
        nodes.insert(text(&metadata["uid"]).into(), metadata);
    }
    for node in listing.unreadable {
        nodes.insert(node.uid, Value::Null);
    }
    Ok(nodes)
}

fn etcd_key(node: &str) -> String {
    format!("{PREFIX}{node}")
}
