//! The CPU and memory figures of a node's `/stats/summary`, and how they are fetched.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use plimsoll_api::{Client, escape};
use serde::Deserialize;

use crate::objects::{Node, Pod};

/// How many nodes should be asked at once.
pub const MAX_CONCURRENT_FETCHES: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_MIB: usize = 16;

#[derive(Debug, Deserialize)]
pub struct Summary {
    pub node: Usage,
    /// Go writes an empty list as null.
    pods: Option<Vec<PodStats>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStats {
    pub pod_ref: PodReference,
    #[serde(flatten)]
    pub usage: Usage,
    containers: Option<Vec<ContainerStats>>,
}

#[derive(Debug, Deserialize)]
pub struct PodReference {
    pub uid: String,
}

#[derive(Debug, Deserialize)]
pub struct ContainerStats {
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The figures of a node, a pod or a container.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu: CpuStats,
    pub memory: MemoryStats,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuStats {
    pub time: Option<Timestamp>,
    pub usage_nano_cores: Option<u64>,
    /// The number of CFS periods. kubelet reports neither this nor `throttled_periods`.
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStats {
    pub usage_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
    /// The limit less the working set, if there is a limit.
    pub available_bytes: Option<u64>,
    /// kubelet reports neither this nor `reclaimable_slab_bytes`.
    pub reclaimable_cache_bytes: Option<u64>,
    pub reclaimable_slab_bytes: Option<u64>,
}

/// Why a node gave no summary.
#[derive(Debug, thiserror::Error)]
#[error("no figures from node {node}: {cause}")]
pub struct SummaryError {
    node: String,
    cause: FetchError,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("its status has no InternalIP and port")]
    NoAddress,
    /// The client's own message would blame the API server, which may not be the one that is away.
    #[error("{0}")]
    Unreachable(String),
    #[error("no summary within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("malformed request or answer: a summary of at most {MAX_BODY_MIB} MiB: {0}")]
    Body(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Api(plimsoll_api::Error),
}

impl From<plimsoll_api::Error> for FetchError {
    fn from(error: plimsoll_api::Error) -> Self {
        match error {
            plimsoll_api::Error::Unreachable(cause) => Self::Unreachable(cause),
            other => Self::Api(other),
        }
    }
}

impl FetchError {
    fn for_node(self, node: &str) -> SummaryError {
        SummaryError {
            node: node.into(),
            cause: self,
        }
    }
}

impl Summary {
    /// Fetches a summary through the API server's proxy, which takes the permission `nodes/proxy`.
    pub async fn fetch_through_api_server(
        client: &Client,
        node: &str,
    ) -> Result<Self, SummaryError> {
        let prefix = format!("/api/v1/nodes/{}/proxy", escape(node));
        let outcome = Self::fetch(client, &prefix).await;
        outcome.map_err(|error| error.for_node(node))
    }

    /// Fetches a summary from the node's own port. The server uses this, because `nodes/proxy`
    /// would also allow it to exec in every container.
    pub(crate) async fn fetch_directly(client: &Client, node: &Node) -> Result<Self, SummaryError> {
        let fetch = async {
            let address = node.kubelet_address().ok_or(FetchError::NoAddress)?;
            let client = client.at(&format!("https://{address}")).await?;
            Self::fetch(&client, "").await
        };
        fetch
            .await
            .map_err(|error| error.for_node(&node.metadata.name))
    }

    /// `prefix` is the path under which the client's server has the node's routes.
    async fn fetch(client: &Client, prefix: &str) -> Result<Self, FetchError> {
        let fetch = async {
            let path = format!("{prefix}/stats/summary?only_cpu_and_memory=true");
            let body = Limited::new(client.stream(&path).await?.into_body(), MAX_BODY_MIB << 20);
            let body = body.collect().await.map_err(FetchError::Body)?;
            serde_json::from_slice(&body.to_bytes()).map_err(|error| FetchError::Api(error.into()))
        };
        let outcome = tokio::time::timeout(TIMEOUT, fetch).await;
        outcome.unwrap_or(Err(FetchError::Timeout))
    }

    pub fn pods(&self) -> &[PodStats] {
        self.pods.as_deref().unwrap_or_default()
    }

    /// Finds a pod by UID, so that a new pod never gets the figures of an old one with its name.
    pub fn pod(&self, pod: &Pod) -> Option<&PodStats> {
        self.pods()
            .iter()
            .find(|stats| pod.has_uid(&stats.pod_ref.uid))
    }
}

impl PodStats {
    pub fn containers(&self) -> &[ContainerStats] {
        self.containers.as_deref().unwrap_or_default()
    }
}
