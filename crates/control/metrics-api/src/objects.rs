//! Lists pods and nodes, and keeps only the few fields that metrics need.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use plimsoll_api::{Client, Error, escape};
use plimsoll_topology::NodeAllocations;
use serde::{Deserialize, Serialize};

/// Selects the pods that are on a node and haven't ended.
const ACTIVE_PODS: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

/// It serialises as the metadata of the object's PodMetrics or NodeMetrics.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing)]
    uid: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    static_pod_uid: Option<String>,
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
    pub fn node_name(&self) -> &str {
        &self.spec.node_name
    }

    /// Whether its node may know it by this UID. A static pod has another UID there than its mirror
    /// pod has in the API.
    pub(crate) fn has_uid(&self, uid: &str) -> bool {
        self.metadata.uid == uid || self.metadata.annotations.static_pod_uid.as_deref() == Some(uid)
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
    addresses: Vec<NodeAddress>,
    daemon_endpoints: DaemonEndpoints,
    node_info: SystemInfo,
}

#[derive(Debug, Deserialize)]
struct NodeAddress {
    r#type: String,
    address: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonEndpoints {
    kubelet_endpoint: DaemonEndpoint,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DaemonEndpoint {
    port: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SystemInfo {
    kubelet_version: String,
}

impl Node {
    /// The exclusive CPUs, memory and devices that the node's agent has published.
    pub fn allocations(&self) -> Option<NodeAllocations> {
        NodeAllocations::from_annotation(
            self.metadata.annotations.pinning.as_deref(),
            &self.status.node_info.kubelet_version,
        )
    }

    /// Where the node's agent or kubelet serves.
    pub(crate) fn kubelet_address(&self) -> Option<SocketAddr> {
        let addresses = self.status.addresses.iter();
        let mut internal = addresses.filter(|it| it.r#type == "InternalIP");
        let ip: IpAddr = internal.find_map(|it| it.address.parse().ok())?;
        let port = u16::try_from(self.status.daemon_endpoints.kubelet_endpoint.port).ok()?;
        (port != 0).then_some(SocketAddr::new(ip, port))
    }
}

/// Which objects to list. The API server checks and applies the selectors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListQuery {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub label_selector: String,
    pub field_selector: String,
}

impl ListQuery {
    pub async fn nodes(&self, client: &Client) -> Result<Vec<Node>, Error> {
        Ok(client.list(&self.path("nodes", "")).await?.items)
    }

    /// Lists only the pods that are on a node and haven't ended.
    pub async fn pods(&self, client: &Client) -> Result<Vec<Pod>, Error> {
        Ok(client.list(&self.path("pods", ACTIVE_PODS)).await?.items)
    }

    fn path(&self, resource: &str, extra_field_selector: &str) -> String {
        let scope = match &self.namespace {
            Some(namespace) => format!("namespaces/{}/", escape(namespace)),
            None => String::new(),
        };
        let by_name = match &self.name {
            Some(name) => format!("metadata.name={}", escape_selector_value(name)),
            None => String::new(),
        };
        let mut selectors = vec![extra_field_selector, &by_name, &self.field_selector];
        selectors.retain(|selector| !selector.is_empty());
        format!(
            "/api/v1/{scope}{resource}?labelSelector={}&fieldSelector={}",
            escape(&self.label_selector),
            escape(&selectors.join(",")),
        )
    }
}

/// Escapes the characters that have a meaning in a field selector.
fn escape_selector_value(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace(',', r"\,")
        .replace('=', r"\=")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_a_name() {
        let query = ListQuery {
            namespace: Some("a/b".into()),
            name: Some("x,y=z".into()),
            label_selector: "k&l".into(),
            ..ListQuery::default()
        };
        assert_eq!(
            query.path("pods", ""),
            "/api/v1/namespaces/a%2Fb/pods?labelSelector=k%26l\
             &fieldSelector=metadata.name%3Dx%5C%2Cy%5C%3Dz"
        );
    }
}
