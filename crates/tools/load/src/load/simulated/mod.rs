//! Simulated nodes: Node objects with no machine behind them, for which we do what an agent would.

mod heartbeat;
pub mod nodes;
mod pods;

use anyhow::{Error, Result, anyhow};
use nodes::Nodes;
use plimsoll_api::{Watch, WatchEvent};
use plimsoll_base::Backoff;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::{
    interrupts::{Interrupts, with_grace},
    watching,
};
use crate::say;

pub struct Simulation {
    nodes: Nodes,
    /// Each ends only on an error that won't pass.
    duties: JoinSet<Result<()>>,
}

impl Simulation {
    /// Adds nothing to the cluster yet. The duties come first, since adding many nodes can outlast
    /// a lease.
    pub fn new(nodes: Nodes) -> Self {
        let mut duties = JoinSet::new();
        duties.spawn(heartbeat::renew_leases(nodes.clone()));
        duties.spawn(heartbeat::stay_ready(nodes.clone()));
        duties.spawn(pods::keep(nodes.clone()));
        Self { nodes, duties }
    }

    /// `None` if a signal came first. However it ends, call [`Self::remove`].
    pub async fn add(&self, interrupts: &mut Interrupts) -> Option<Result<()>> {
        say(&format!(
            "Adding {} simulated nodes, labelled {}",
            self.nodes.count,
            self.nodes.selector()
        ));
        let mut interrupted = false;
        let stop = async {
            interrupts.next().await;
            interrupted = true;
        };
        let added = self.nodes.add(stop).await;
        (!interrupted).then_some(added)
    }

    /// Waits until the nodes can't be kept any longer.
    pub async fn failure(&mut self) -> Error {
        while let Some(ended) = self.duties.join_next().await {
            if let Err(error) = ended.map_err(Error::from).flatten() {
                return error;
            }
        }
        std::future::pending().await
    }

    pub async fn remove(mut self, interrupts: &mut Interrupts) -> Result<()> {
        self.duties.shutdown().await;
        say("Removing the simulated nodes");
        let left = || {
            Err(anyhow!(
                "gave up the clean-up: run `kubectl delete nodes -l {}`",
                self.nodes.selector()
            ))
        };
        with_grace(self.nodes.remove(), interrupts.next())
            .await
            .0
            .unwrap_or_else(left)
    }
}

/// Whether trying again may help.
fn passes(error: &plimsoll_api::Error) -> bool {
    matches!(error, plimsoll_api::Error::Unreachable(_))
        || matches!(error.code(), Some(429 | 500..))
}

/// Repeats a write through an outage. An object that has gone or changed needs none: its watch
/// tells what is next.
async fn persist<T, F>(write: impl Fn() -> F) -> Result<(), plimsoll_api::Error>
where
    F: Future<Output = Result<T, plimsoll_api::Error>>,
{
    let mut pauses = Backoff::default();
    while let Some(error) = write().await.err() {
        match error.code() {
            Some(404 | 409) => break,
            _ if passes(&error) => pauses.wait().await,
            _ => return Err(error),
        }
    }
    Ok(())
}

/// The next objects that are new or changed.
async fn changed<T: DeserializeOwned>(watch: &mut Watch<T>) -> Result<Vec<T>, plimsoll_api::Error> {
    loop {
        match watching::next(watch).await? {
            WatchEvent::Listed(objects) => return Ok(objects),
            WatchEvent::Changed(object) => return Ok(vec![object]),
            WatchEvent::Deleted(_) => {}
        }
    }
}

#[derive(serde::Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

fn is_ready(conditions: &[Condition]) -> bool {
    conditions
        .iter()
        .any(|each| each.r#type == "Ready" && each.status == "True")
}

/// In the API's form.
fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
