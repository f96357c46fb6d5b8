//! The pages of figures. Each is read when asked for, and written a piece at a time.

mod agent;
mod cadvisor;
mod out;
mod probes;
mod resource;
mod summary;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::Stream;
use jiff::Timestamp;
use tokio::{
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

use self::out::Out;
use crate::{
    AgentMetrics, PodDirectories, PodView, StatsReader, subject,
    survey::{Depth, Disks, Rates, Survey},
};

/// Each page under way holds a survey, so this bounds the memory that callers can tie up.
const AT_ONCE: usize = 8;
/// For a turn, and again for a page to be taken.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Summary { only_cpu_and_memory: bool },
    Resource,
    Cadvisor,
    Probes,
    Agent,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{AT_ONCE} other pages of figures are under way, and none ended within {PATIENCE:?}")]
    Busy,
    #[error("can't read the node's memory and CPU time from /proc")]
    Unreadable,
}

pub struct StatsProvider {
    pub reader: StatsReader,
    pub metrics: AgentMetrics,
    node_name: String,
    started: Timestamp,
    disks: Arc<Disks>,
    /// Holding it is also the turn to read, so that callers tie up one thread between them.
    rates: Arc<Mutex<Rates>>,
    turns: Arc<Semaphore>,
}

impl StatsProvider {
    pub fn new(
        node_name: String,
        reader: StatsReader,
        layout: impl PodDirectories,
        runtime: plimsoll_cri::RuntimeClient,
    ) -> Self {
        Self {
            reader,
            metrics: AgentMetrics::default(),
            node_name,
            started: Timestamp::now(),
            disks: Arc::new(Disks::new(Box::new(layout), runtime)),
            rates: Arc::default(),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }

    /// The stream ends with an error if its reader is too slow.
    pub async fn page(
        self: &Arc<Self>,
        page: Page,
        mut pods: Vec<PodView>,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, Error> {
        let turn = timeout(PATIENCE, self.turns.clone().acquire_owned())
            .await
            .map_err(|_| Error::Busy)?;
        subject::in_order(&mut pods);
        let (stats, (mut out, pieces)) = (self.clone(), Out::open());
        let survey = match page {
            Page::Probes | Page::Agent => None,
            _ => Some(Arc::new(
                self.survey(page, std::mem::take(&mut pods))
                    .await
                    .ok_or(Error::Unreadable)?,
            )),
        };
        let write = async move {
            match (page, survey) {
                (
                    Page::Summary {
                        only_cpu_and_memory,
                    },
                    Some(survey),
                ) => {
                    let storage = if only_cpu_and_memory {
                        None
                    } else {
                        stats.disks.measure(survey.clone()).await
                    };
                    summary::write(&mut out, &stats, &survey, storage.as_ref()).await?
                }
                (Page::Resource, Some(survey)) => resource::write(&mut out, &survey).await?,
                (_, Some(survey)) => cadvisor::write(&mut out, &survey).await?,
                (Page::Probes, None) => probes::write(&mut out, &stats.metrics, &pods).await?,
                (_, None) => agent::write(&mut out, &stats, &pods).await?,
            }
            drop(turn);
            out.finish().await
        };
        tokio::spawn(timeout(PATIENCE, Box::pin(write)));
        Ok(pieces)
    }

    async fn survey(&self, page: Page, pods: Vec<PodView>) -> Option<Survey> {
        let depth = match page {
            Page::Summary {
                only_cpu_and_memory: true,
            } => Depth::Limits,
            Page::Summary { .. } => Depth::Traffic,
            Page::Cadvisor => Depth::All,
            _ => Depth::Use,
        };
        let (reader, mut rates) = (self.reader.clone(), self.rates.clone().lock_owned().await);
        let take = move || {
            let mut survey = Survey::take(&reader, pods, depth)?;
            if matches!(page, Page::Summary { .. }) && !rates.apply(&mut survey) {
                std::thread::sleep(Rates::WAIT);
                rates.resample(&reader, &mut survey);
            }
            Some(survey)
        };
        spawn_blocking(take).await.ok()?
    }
}
