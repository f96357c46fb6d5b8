//! Simulated nodes: Node objects with no machine behind them, for which we do what an agent would.
//!
//! `nodes.rs` creates and deletes them, `heartbeat.rs` keeps them Ready, and `pods.rs` reports
//! their pods as running.

mod heartbeat;
mod nodes;
mod pods;
mod requests;

use anyhow::{Error, Result, bail};
use tokio::task::JoinSet;

pub(crate) use self::nodes::SIMULATED;
pub use self::nodes::{SimulatedNodes, TooFewNodes, check_room};
use crate::console::say;
use crate::signals::{Finish, Signals, with_grace};

/// A set of simulated nodes, with the tasks that play their agents.
pub struct Simulation {
    nodes: SimulatedNodes,
    /// Each task ends only on an error that retrying won't cure.
    tasks: JoinSet<Result<()>>,
}

impl Simulation {
    /// Starts the tasks, and adds nothing to the cluster yet. They start first because adding many
    /// nodes can take longer than the first nodes' leases last.
    pub fn new(nodes: SimulatedNodes) -> Self {
        let mut tasks = JoinSet::new();
        tasks.spawn(heartbeat::renew_leases(nodes.clone()));
        tasks.spawn(heartbeat::keep_ready(nodes.clone()));
        tasks.spawn(pods::run(nodes.clone()));
        Self { nodes, tasks }
    }

    /// Creates the nodes, or returns `None` if a signal came first. However it ends, call
    /// [`Self::remove`] afterwards.
    pub(crate) async fn add(&self, signals: &mut Signals) -> Option<Result<()>> {
        let count = self.nodes.count;
        let selector = self.nodes.selector();
        say(&format!(
            "Adding {count} simulated nodes, labelled {selector}"
        ));
        let mut is_interrupted = false;
        let stop = async {
            signals.next().await;
            is_interrupted = true;
        };
        let added = self.nodes.add(stop).await;
        (!is_interrupted).then_some(added)
    }

    /// Waits until one of the tasks fails, and returns its error.
    pub async fn failure(&mut self) -> Error {
        while let Some(ended) = self.tasks.join_next().await {
            if let Err(error) = ended.map_err(Error::from).flatten() {
                return error;
            }
        }
        std::future::pending().await
    }

    /// Stops the tasks, and deletes the nodes.
    pub(crate) async fn remove(mut self, signals: &mut Signals) -> Result<()> {
        self.tasks.shutdown().await;
        say("Removing the simulated nodes");
        match with_grace(self.nodes.remove(), signals.next()).await {
            Finish::InTime(result) | Finish::DuringGrace(result) => result,
            Finish::Abandoned => {
                let selector = self.nodes.selector();
                bail!("gave up the clean-up: run `kubectl delete nodes -l {selector}`")
            }
        }
    }
}
