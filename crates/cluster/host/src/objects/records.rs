//! The record of each node's join, which says what its certificates may name. It counts while its
//! Node exists.
//!
//! Records are kept in etcd, out of the API's reach. Each has a copy in a ConfigMap, to look at.
//! Earlier versions had only that, so the copies count until every control-plane node runs this
//! one.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Result;
use plimsoll_api::{Client, Patch, escape};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CONFIG_MAPS, ensure, node_path, text};
use crate::cluster::{Role, Settings};
use crate::etcd::Etcd;
use crate::etcd::values::ABSENT;
use crate::keys::state::PLAN;

const LABEL: &str = "plimsoll.io/node-record";
const FOLDER: &str = "/plimsoll/nodes/";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub uid: String,
    pub role: Role,
    /// All that its certificates may name.
    pub addresses: Vec<IpAddr>,
}

fn etcd_key(node: &str) -> String {
    format!("{FOLDER}{node}")
}

/// Also gives the Node its roles, which a node may not give itself.
pub async fn enter(etcd: &Etcd, client: &Client, node: &Settings, uid: &str) -> Result<()> {
    let mut addresses = node.addresses();
    if node.role == Role::ControlPlane {
        addresses.extend(
            node.tls_names
                .iter()
                .filter_map(|name| name.parse::<IpAddr>().ok()),
        );
    }
    let record = Record {
        name: node.name.clone(),
        uid: uid.into(),
        role: node.role,
        addresses,
    };
    etcd.store(&etcd_key(&node.name), &record).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": uid});
    let map = json!({
        "metadata": {"name": format!("plimsoll-node-{}", node.name), "labels": {LABEL: ""}, "ownerReferences": [owner]},
        "data": {"record": serde_json::to_string(&record)?},
    });
    match ensure(client, CONFIG_MAPS, &map).await {
        // Someone may have made the copy immutable, which must not keep the node out.
        Err(error) if !copies_count(etcd).await? => tracing::warn!("{error:#}"),
        outcome => outcome?,
    }
    let mut labels = json!({"node-role.kubernetes.io/worker": ""});
    if node.role == Role::ControlPlane {
        labels[CONTROL_PLANE] = json!("");
    }
    client
        .patch::<Value>(
            &node_path(&node.name),
            Patch::Merge,
            &json!({"metadata": {"labels": labels}}),
        )
        .await?;
    Ok(())
}

/// That of the Node with this name, if it still exists.
pub async fn get(etcd: &Etcd, client: &Client, name: &str) -> Result<Option<Record>> {
    let record = match copies_count(etcd).await? {
        true => copies(client)
            .await?
            .into_iter()
            .find(|record| record.name == name),
        false => etcd.load(&etcd_key(name)).await?.map(|(record, _)| record),
    };
    let Some(record) = record else {
        return Ok(None);
    };
    let node: Value = client.get_opt(&node_path(name)).await?.unwrap_or_default();
    Ok((node["metadata"]["uid"] == record.uid).then_some(record))
}

/// Those whose Node still exists, each with that Node's metadata. The control plane's come first.
pub async fn live(etcd: &Etcd, client: &Client) -> Result<Vec<(Record, Value)>> {
    let records = match copies_count(etcd).await? {
        true => copies(client).await?,
        false => etcd
            .folder(FOLDER)
            .await?
            .iter()
            .map(|entry| entry.parse())
            .collect::<Result<_>>()?,
    };
    let mut nodes = nodes_by_uid(client).await?;
    let with_node = |record: Record| nodes.remove(&record.uid).map(|metadata| (record, metadata));
    let mut found: Vec<_> = records.into_iter().filter_map(with_node).collect();
    found.sort_by_key(|(record, _)| record.role);
    Ok(found)
}

/// Removes those whose Node is gone.
pub async fn prune(etcd: &Etcd, client: &Client) -> Result<()> {
    // In this order, since a Node is made before its record.
    let (entries, nodes) = (etcd.folder(FOLDER).await?, nodes_by_uid(client).await?);
    for entry in entries {
        if !nodes.contains_key(&entry.parse::<Record>()?.uid) {
            etcd.discard(&entry).await?;
        }
    }
    Ok(())
}

/// Moves an earlier version's records into etcd, for as long as they count.
pub async fn take_over(etcd: &Etcd, client: &Client) -> Result<()> {
    for record in copies(client).await? {
        etcd.store_while((PLAN, ABSENT), &etcd_key(&record.name), &record)
            .await?;
    }
    Ok(())
}

async fn copies_count(etcd: &Etcd) -> Result<bool> {
    Ok(etcd.get(PLAN).await?.is_none())
}

async fn copies(client: &Client) -> Result<Vec<Record>> {
    let maps = client
        .list::<Value>(&format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL)))
        .await?;
    let parse = |map: &Value| {
        let record = serde_json::from_str(text(&map["data"]["record"]));
        let name = text(&map["metadata"]["name"]);
        record
            .inspect_err(|error| {
                tracing::warn!("the ConfigMap kube-system/{name} is damaged: {error}")
            })
            .ok()
    };
    Ok(maps.items.iter().filter_map(parse).collect())
}

/// Each Node's metadata. Of one that can't be read there is none, but it exists all the same.
async fn nodes_by_uid(client: &Client) -> Result<HashMap<String, Value>> {
    let brief =
        client.with_accept("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let nodes = brief.list::<Value>("/api/v1/nodes").await?;
    let readable = nodes.items.into_iter().map(|mut node| {
        (
            text(&node["metadata"]["uid"]).into(),
            node["metadata"].take(),
        )
    });
    Ok(readable
        .chain(
            nodes
                .unreadable
                .into_iter()
                .map(|node| (node.uid, Value::Null)),
        )
        .collect())
}
