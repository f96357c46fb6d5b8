//! Answers a request for stats: takes a snapshot with the detail that the endpoint needs, and
//! streams the body.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::Stream;
use jiff::Timestamp;
use plimsoll_base::task::blocking;
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use crate::{
    endpoints::{BodyWriter, agent, cadvisor, probes, resource, summary},
    kernel::StatsReader,
    metrics::AgentMetrics,
    pod::{self, PodDirectories, PodView},
    snapshot::{CpuRates, Detail, NodeSnapshot, StorageCache},
};

/// Each request in progress holds a snapshot, so this bounds the memory that clients can tie up.
const MAX_REQUESTS: usize = 8;
/// How long a request may wait to begin, and again how long the client may take to read the body.
const TIMEOUT: Duration = Duration::from_secs(20);

/// An endpoint that reports stats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsEndpoint {
    /// `/stats/summary`
    Summary { only_cpu_and_memory: bool },
    /// `/metrics/resource`
    ResourceMetrics,
    /// `/metrics/cadvisor`
    CadvisorMetrics,
    /// `/metrics/probes`
    ProbeMetrics,
    /// `/metrics`
    AgentMetrics,
}

/// Why a request for stats fails.
#[derive(Debug, thiserror::Error)]
pub enum StatsError {
    #[error(
        "{MAX_REQUESTS} other stats requests are in progress, and none finished within {TIMEOUT:?}"
    )]
    Busy,
    #[error("can't read the node's memory and CPU time from /proc")]
    Unreadable,
}

/// Serves the stats endpoints, and keeps the little that they need between requests.
pub struct StatsProvider {
    pub reader: StatsReader,
    pub metrics: AgentMetrics,
    node_name: String,
    started: Timestamp,
    storage: Arc<StorageCache>,
    /// This lock is held for the whole of a snapshot, so that all clients together use one thread.
    cpu_rates: Arc<Mutex<CpuRates>>,
    requests: Arc<Semaphore>,
}

impl StatsProvider {
    pub fn new(
        node_name: String,
        reader: StatsReader,
        directories: impl PodDirectories,
        runtime: plimsoll_cri::RuntimeClient,
    ) -> Self {
        Self {
            reader,
            metrics: AgentMetrics::default(),
            node_name,
            started: Timestamp::now(),
            storage: Arc::new(StorageCache::new(Box::new(directories), runtime)),
            cpu_rates: Arc::default(),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
        }
    }

    /// Returns the endpoint's body for these pods, in chunks. The stream ends with an error if the
    /// client reads it too slowly.
    pub async fn render(
        self: &Arc<Self>,
        endpoint: StatsEndpoint,
        mut pods: Vec<PodView>,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, StatsError> {
        let permit = timeout(TIMEOUT, self.requests.clone().acquire_owned())
            .await
            .map_err(|_| StatsError::Busy)?;
        pod::sort_and_deduplicate(&mut pods);
        let content = self
            .read(endpoint, pods)
            .await
            .ok_or(StatsError::Unreadable)?;
        let (mut out, body) = BodyWriter::open();
        let provider = self.clone();
        let write = async move {
            provider.write(&mut out, content).await?;
            drop(permit);
            out.finish().await
        };
        tokio::spawn(timeout(TIMEOUT, Box::pin(write)));
        Ok(body)
    }

    /// Does the part of the work that can fail, before the response's status is sent.
    async fn read(&self, endpoint: StatsEndpoint, pods: Vec<PodView>) -> Option<Content> {
        Some(match endpoint {
            StatsEndpoint::Summary {
                only_cpu_and_memory,
            } => {
                let detail = if only_cpu_and_memory {
                    Detail::Limits
                } else {
                    Detail::Network
                };
                Content::Summary {
                    snapshot: self.snapshot(pods, detail, true).await?,
                    with_storage: !only_cpu_and_memory,
                }
            }
            StatsEndpoint::ResourceMetrics => {
                Content::Resources(self.snapshot(pods, Detail::CpuAndMemory, false).await?)
            }
            StatsEndpoint::CadvisorMetrics => {
                Content::Cadvisor(self.snapshot(pods, Detail::All, false).await?)
            }
            StatsEndpoint::ProbeMetrics => Content::Probes(pods),
            StatsEndpoint::AgentMetrics => Content::Agent(pods),
        })
    }

    async fn write(&self, out: &mut BodyWriter, content: Content) -> Option<()> {
        match content {
            Content::Summary {
                snapshot,
                with_storage,
            } => {
                let storage = if with_storage {
                    Some(self.storage.measure(snapshot.clone()).await)
                } else {
                    None
                };
                summary::write(
                    out,
                    &self.node_name,
                    self.started,
                    &snapshot,
                    storage.as_ref(),
                )
                .await
            }
            Content::Resources(snapshot) => resource::write(out, &snapshot).await,
            Content::Cadvisor(snapshot) => cadvisor::write(out, &snapshot).await,
            Content::Probes(pods) => probes::write(out, &self.metrics, &pods).await,
            Content::Agent(pods) => {
                agent::write(out, &self.node_name, self.started, &self.metrics, &pods).await;
                Some(())
            }
        }
    }

    async fn snapshot(
        &self,
        pods: Vec<PodView>,
        detail: Detail,
        with_cpu_rates: bool,
    ) -> Option<Arc<NodeSnapshot>> {
        let reader = self.reader.clone();
        let mut cpu_rates = self.cpu_rates.clone().lock_owned().await;
        let take = move || {
            let mut snapshot = NodeSnapshot::take(&reader, pods, detail)?;
            if with_cpu_rates && !cpu_rates.apply(&mut snapshot) {
                std::thread::sleep(CpuRates::RESAMPLE_DELAY);
                cpu_rates.resample(&reader, &mut snapshot);
            }
            Some(Arc::new(snapshot))
        };
        blocking(take).await
    }
}

/// What each endpoint's body is written from.
enum Content {
    Summary {
        snapshot: Arc<NodeSnapshot>,
        with_storage: bool,
    },
    Resources(Arc<NodeSnapshot>),
    Cadvisor(Arc<NodeSnapshot>),
    Probes(Vec<PodView>),
    Agent(Vec<PodView>),
}
