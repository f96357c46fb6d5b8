//! The record of each node's join, kept where nodes can't write. It goes when its Node does.

use std::net::IpAddr;

use anyhow::{Context, Result};
use plimsoll_api::{Client, Patch, escape};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CONFIG_MAPS, ensure, items, node_path, text};
use crate::cluster::{Role, Settings};

const LABEL: &str = "plimsoll.io/node-record";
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

/// Also gives the Node its roles, which a node may not give itself.
pub async fn enter(client: &Client, node: &Settings, uid: &str) -> Result<()> {
    let mut addresses = node.addresses();
    if node.role == Role::ControlPlane {
        addresses.extend(node.tls_names.iter().filter_map(|name| name.parse::<IpAddr>().ok()));
    }
    let record = Record { name: node.name.clone(), uid: uid.into(), role: node.role, addresses };
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": uid});
    let map = json!({
        "metadata": {"name": format!("plimsoll-node-{}", node.name), "labels": {LABEL: ""}, "ownerReferences": [owner]},
        "data": {"record": serde_json::to_string(&record)?},
    });
    ensure(client, CONFIG_MAPS, &map).await?;
    let mut labels = json!({"node-role.kubernetes.io/worker": ""});
    if node.role == Role::ControlPlane {
        labels[CONTROL_PLANE] = json!("");
    }
    client.patch::<Value>(&node_path(&node.name), Patch::Merge, &json!({"metadata": {"labels": labels}})).await?;
    Ok(())
}

pub async fn get(client: &Client, node: &str) -> Result<Option<Record>> {
    client.get_opt(&format!("{CONFIG_MAPS}/plimsoll-node-{}", escape(node))).await?.as_ref().map(parse).transpose()
}

/// Those whose Node still exists, each with that Node's metadata. The control plane's come first.
pub async fn live(client: &Client) -> Result<Vec<(Record, Value)>> {
    let maps: Value = client.get(&format!("{CONFIG_MAPS}?labelSelector={}", escape(LABEL))).await?;
    let brief = client.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let nodes: Value = brief.get("/api/v1/nodes").await?;
    let mut found = Vec::new();
    for record in items(&maps["items"]).iter().map(parse) {
        let record = record?;
        let node = items(&nodes["items"]).iter().find(|node| node["metadata"]["uid"] == record.uid);
        found.extend(node.map(|node| (record, node["metadata"].clone())));
    }
    found.sort_by_key(|(record, _)| record.role);
    Ok(found)
}

fn parse(map: &Value) -> Result<Record> {
    let record = serde_json::from_str(text(&map["data"]["record"]));
    record.with_context(|| format!("the ConfigMap kube-system/{} is damaged", text(&map["metadata"]["name"])))
}
