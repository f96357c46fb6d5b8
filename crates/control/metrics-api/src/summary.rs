//! A node's `/stats/summary`, as far as CPU and memory go.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use plimsoll_api::{Client, Error};
use serde::Deserialize;

use crate::objects;

/// How many nodes are asked at once.
pub const AT_ONCE: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MIB: usize = 16;

#[derive(Debug, Deserialize)]
pub struct Summary {
    pub node: Usage,
    /// Go writes an empty list as null.
    pods: Option<Vec<Pod>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub pod_ref: PodRef,
    #[serde(flatten)]
    pub usage: Usage,
    containers: Option<Vec<Container>>,
}

#[derive(Debug, Deserialize)]
pub struct PodRef {
    pub uid: String,
}

#[derive(Debug, Deserialize)]
pub struct Container {
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu: Cpu,
    pub memory: Memory,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cpu {
    pub time: Option<Timestamp>,
    pub usage_nano_cores: Option<u64>,
    /// kubelet reports neither of these.
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub usage_bytes: Option<u64>,
    pub working_set_bytes: Option<u64>,
    /// The limit less the working set, if there is a limit.
    pub available_bytes: Option<u64>,
    /// kubelet reports neither of these.
    pub reclaimable_cache_bytes: Option<u64>,
    pub reclaimable_slab_bytes: Option<u64>,
}

impl Summary {
    /// `prefix` leads to the node's agent from `client`'s server.
    pub async fn fetch(client: &Client, prefix: &str) -> Result<Self, Error> {
        let fetch = async {
            let response = client
                .stream(&format!("{prefix}/stats/summary?only_cpu_and_memory=true"))
                .await?;
            let body = Limited::new(response.into_body(), MAX_MIB << 20)
                .collect()
                .await;
            let body = body.map_err(|cause| {
                Error::Malformed(format!("a summary of at most {MAX_MIB} MiB: {cause}"))
            })?;
            Ok(serde_json::from_slice(&body.to_bytes())?)
        };
        let late = |_| Error::Unreachable(format!("no summary within {} s", TIMEOUT.as_secs()));
        tokio::time::timeout(TIMEOUT, fetch).await.map_err(late)?
    }

    pub fn pods(&self) -> &[Pod] {
        self.pods.as_deref().unwrap_or_default()
    }

    /// By UID, so that a new pod never gets the figures of an old one with its name.
    pub fn pod(&self, pod: &objects::Pod) -> Option<&Pod> {
        self.pods()
            .iter()
            .find(|stats| pod.uids().any(|uid| uid == stats.pod_ref.uid))
    }
}

impl Pod {
    pub fn containers(&self) -> &[Container] {
        self.containers.as_deref().unwrap_or_default()
    }
}

/// Why a node gave no summary, without the claim that it was the API server that couldn't be
/// reached.
pub fn failure(node: &str, error: &Error) -> String {
    match error {
        Error::Unreachable(cause) => format!("no figures from node {node}: {cause}"),
        other => format!("no figures from node {node}: {other}"),
    }
}
