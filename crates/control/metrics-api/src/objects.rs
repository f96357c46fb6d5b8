//! Listing pods and nodes, of which only a few fields are kept.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use plimsoll_api::{Client, Error, escape};
use plimsoll_topology::NodeAllocations;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing)]
    pub uid: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
    #[serde(rename = "plimsoll.io/pinning")]
    pinning: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: PodSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
}

impl Pod {
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// The UIDs that its node may know it by. A static pod has another there than its mirror has in
    /// the API.
    pub fn uids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.metadata.uid.as_str())
            .chain(self.metadata.annotations.mirror_of.as_deref())
    }
}

#[derive(Debug, Deserialize)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    addresses: Vec<Address>,
    daemon_endpoints: serde_json::Value,
    node_info: System,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct System {
    kubelet_version: String,
}

#[derive(Debug, Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

impl Node {
    pub fn ledger(&self) -> Option<NodeAllocations> {
        NodeAllocations::from_annotation(
            self.metadata.annotations.pinning.as_deref(),
            &self.status.node_info.kubelet_version,
        )
    }

    /// Where its agent serves.
    pub fn agent(&self) -> Option<SocketAddr> {
        let internal = self
            .status
            .addresses
            .iter()
            .filter(|address| address.r#type == "InternalIP");
        let ip: IpAddr = internal
            .filter_map(|address| address.address.parse().ok())
            .next()?;
        let port = self.status.daemon_endpoints["kubeletEndpoint"]["Port"].as_u64()?;
        Some(SocketAddr::new(
            ip,
            port.try_into().ok().filter(|&port| port != 0)?,
        ))
    }
}

/// Which objects to list. The API server checks and applies the selectors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: String,
    pub fields: String,
}

impl Selection {
    pub async fn nodes(&self, client: &Client) -> Result<Vec<Node>, Error> {
        Ok(client.list(&self.path("nodes", "")).await?.items)
    }

    /// Those that are on a node and haven't ended.
    pub async fn pods(&self, client: &Client) -> Result<Vec<Pod>, Error> {
        let path = self.path(
            "pods",
            "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
        );
        Ok(client.list(&path).await?.items)
    }

    fn path(&self, resource: &str, more_fields: &str) -> String {
        let scope = self
            .namespace
            .as_ref()
            .map(|name| format!("namespaces/{}/", escape(name)))
            .unwrap_or_default();
        let literal = |name: &String| {
            name.replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=")
        };
        let name = self
            .name
            .as_ref()
            .map(|name| format!("metadata.name={}", literal(name)))
            .unwrap_or_default();
        let fields: Vec<_> = [more_fields, &name, &self.fields]
            .into_iter()
            .filter(|terms| !terms.is_empty())
            .collect();
        let (labels, fields) = (escape(&self.labels), fields.join(","));
        format!(
            "/api/v1/{scope}{resource}?labelSelector={labels}&fieldSelector={}",
            escape(&fields)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_a_name() {
        let selection = Selection {
            namespace: Some("a/b".into()),
            name: Some("x,y=z".into()),
            labels: "k&l".into(),
            ..Selection::default()
        };
        assert_eq!(
            selection.path("pods", ""),
            "/api/v1/namespaces/a%2Fb/pods?labelSelector=k%26l&fieldSelector=metadata.name%3Dx%5C%\
             2Cy%5C%3Dz"
        );
    }
}
