//! Carries out the plan's actions. Each is safe to cut short at any point, and to repeat.

mod clean;
mod hooks;
mod resize;
mod start;

use std::{sync::Arc, time::Duration};

pub use hooks::POST_START_FAILED;
use plimsoll_cri::found;
use plimsoll_node_pod::downward::Addresses;
use plimsoll_node_stats::PodStartTimer;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, observed::Observed, plan::Action};
use crate::context::Scope;

/// A container gets this long between the signal and the kill, even after a slow preStop hook.
const LEAST_GRACE: Duration = Duration::from_secs(2);

/// All that an action works from.
pub struct Job {
    pub scope: Scope,
    pub observed: Arc<Observed>,
    pub addresses: Addresses,
    /// Whether the node can't spare even [`LEAST_GRACE`].
    pub kill: bool,
    /// Ends the parts that only wait: pulls, hooks and grace periods.
    pub cancel: CancellationToken,
    pub stopwatch: PodStartTimer,
}

#[derive(Default)]
pub struct Done {
    pub failure: Option<Failure>,
    /// Whether it gave up on request, which is neither success nor failure.
    pub cancelled: bool,
    /// The container whose start the runtime gave a final answer about.
    pub answered: Option<String>,
}

enum Halt {
    Cancelled,
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Job {
    pub async fn run(mut self, action: &Action) -> Done {
        let mut answered = None;
        if let Action::Start { name, .. }
        | Action::PostStart { name, .. }
        | Action::PreStop { name, .. }
        | Action::Stop { name, .. }
        | Action::Remove { name, .. } = action
        {
            self.scope = self.scope.container(name);
        }
        let result = match action {
            Action::RunSandbox { attempt, size } => self.run_sandbox(*attempt, *size).await,
            Action::StopSandbox { id } => self.stop_sandbox(id).await,
            Action::RemoveSandbox { id } => self.remove_sandbox(id).await,
            Action::Start {
                name,
                attempt,
                crashes,
                created,
                ..
            } => {
                self.start(name, *attempt, *crashes, created.clone(), &mut answered)
                    .await
            }
            Action::PostStart { name, id } => self.post_start(name, id).await,
            Action::PreStop { name, id, by } => self.pre_stop(name, id, *by).await,
            Action::Stop { id, by, .. } => self.stop(id, *by).await,
            Action::Remove { id, .. } => self.remove(id).await,
            Action::Resize { pod, containers } => self.resize(*pod, containers).await,
            Action::Release => self.release().await,
            Action::Purge => self.purge().await,
        };
        match result {
            Ok(()) => Done {
                answered,
                ..Done::default()
            },
            Err(Halt::Cancelled) => Done {
                answered,
                cancelled: true,
                failure: None,
            },
            Err(Halt::Failed(failure)) => Done {
                answered,
                cancelled: false,
                failure: Some(failure),
            },
        }
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.cancel
            .run_until_cancelled(work)
            .await
            .ok_or(Halt::Cancelled)
    }

    /// Turns an error into an event, and a failure that is tried again.
    fn complain<E: ToString>(&self, reason: &'static str, doing: &str) -> impl FnOnce(E) -> Halt {
        move |error| {
            let message = error.to_string();
            self.scope.warn(reason, format!("{doing}: {message}"));
            Failure::new(reason, message).into()
        }
    }

    async fn stop(&self, id: &str, by: Instant) -> Result<(), Halt> {
        let grace = if self.kill {
            Duration::ZERO
        } else {
            by.saturating_duration_since(Instant::now())
                .max(LEAST_GRACE)
        };
        let runtime = self.scope.runtime();
        let stopped = self
            .unless_cancelled(runtime.stop_container(id, grace))
            .await?;
        found(stopped)
            .map(drop)
            .map_err(self.complain("FailedKillPod", "error killing container"))
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), Halt> {
        let stopped = self.scope.runtime().stop_pod_sandbox(id).await;
        found(stopped)
            .map(drop)
            .map_err(self.complain("FailedKillPod", "error killing pod"))
    }
}
