//! The container runtime: calls with deadlines, its health, and what it holds.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

pub mod exits;
mod health;
pub mod labels;
pub mod survey;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
pub use health::{Health, monitor};
use plimsoll_api::UrgentWork;
use plimsoll_cri::{
    Channel, Code, Status,
    v1::{image_service_client::ImageServiceClient, runtime_service_client::RuntimeServiceClient},
};
use tokio::{
    sync::{RwLock, Semaphore},
    time::timeout,
};

use crate::context::Scope;

/// A call that takes this much longer than it should gets an event.
const STUCK: Duration = Duration::from_secs(10);
/// A start gives up its turn after this long, so that a stuck one holds up no others.
const TURN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    /// Whether the call may have been cut short, rather than refused.
    pub fn is_interruption(&self) -> bool {
        matches!(
            self.code,
            Code::Unavailable | Code::Cancelled | Code::Internal
        ) || self.message.contains("context canceled")
    }

    /// Whether the answer was larger than the runtime sends, or than we take, in one message.
    pub fn is_too_large(&self) -> bool {
        matches!(self.code, Code::ResourceExhausted | Code::OutOfRange)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self {
            code: status.code(),
            message: status.message().into(),
        }
    }
}

/// `None` where the runtime has no such thing.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub struct Runtime {
    pub client: plimsoll_cri::Runtime,
    limit: Duration,
    /// The runtime starts many pods sooner a few at a time than all at once.
    turns: Semaphore,
    /// Read-locked by each call that makes something, and write-locked by an agent that is
    /// stopping.
    making: Arc<RwLock<()>>,
    /// On while such calls are under way.
    pub urgent_work: UrgentWork,
}

impl Runtime {
    pub fn new(
        client: plimsoll_cri::Runtime,
        limit: Duration,
        cpus: usize,
        making: Arc<RwLock<()>>,
    ) -> Self {
        Self {
            client,
            limit,
            turns: Semaphore::new(cpus.saturating_add(1)),
            making,
            urgent_work: UrgentWork::default(),
        }
    }

    pub fn pods(&self) -> RuntimeServiceClient<Channel> {
        self.client.runtime()
    }

    pub fn images(&self) -> ImageServiceClient<Channel> {
        self.client.images()
    }

    /// Waits for a call's answer until the configured limit.
    pub fn call<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, Status>>,
    ) -> impl Future<Output = Result<T, Error>> {
        within(self.limit, Box::pin(call))
    }

    /// How long a call may take. As under kubelet, a sandbox gets twice the usual time, since
    /// network plugins are slow.
    fn limit_of(&self, what: &str, expected: Duration) -> Duration {
        self.limit
            .saturating_mul(if what == "RunPodSandbox" { 2 } else { 1 })
            .saturating_add(expected)
    }

    /// Runs `start` when few others are under way.
    pub async fn in_turn<T>(&self, start: impl Future<Output = T>) -> T {
        let mut start = pin!(start);
        let turn = self.turns.acquire().await;
        if let Ok(done) = timeout(TURN, &mut start).await {
            return done;
        }
        drop(turn);
        start.await
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Error> {
    let late = |_| {
        Status::deadline_exceeded(format!(
            "the runtime gave no answer within {} s",
            limit.as_secs()
        ))
    };
    Ok(timeout(limit, call).await.map_err(late)??.into_inner())
}

impl Scope {
    /// A call on behalf of this pod or container. If it hangs, an event says so.
    pub fn call<T>(
        &self,
        what: &'static str,
        call: impl Future<Output = Result<tonic::Response<T>, Status>>,
    ) -> impl Future<Output = Result<T, Error>> {
        self.slow_call(what, Duration::ZERO, call)
    }

    /// Like [`Self::call`], for one that the runtime would give up halfway if we hung up.
    pub async fn making_call<T>(
        &self,
        what: &'static str,
        call: impl Future<Output = Result<tonic::Response<T>, Status>>,
    ) -> Result<T, Error> {
        let _held = (
            self.context.runtime.making.read().await,
            self.context.runtime.urgent_work.begin(),
        );
        self.call(what, call).await
    }

    /// Like [`Self::call`], for one that may rightly take `expected`.
    pub fn slow_call<T>(
        &self,
        what: &'static str,
        expected: Duration,
        call: impl Future<Output = Result<tonic::Response<T>, Status>>,
    ) -> impl Future<Output = Result<T, Error>> {
        // Boxed, so that tasks that are mostly idle stay small.
        let mut call = Box::pin(self.timed(
            what,
            within(self.context.runtime.limit_of(what, expected), call),
        ));
        let patience = expected.saturating_add(STUCK);
        async move {
            if let Ok(done) = timeout(patience, &mut call).await {
                return done;
            }
            let whom = self
                .container
                .as_ref()
                .map_or("the pod".into(), |name| format!("container {name}"));
            let waited = patience.as_secs();
            self.warn(
                "RuntimeStuck",
                format!("The runtime has not answered {what} for {whom} in {waited} s"),
            );
            call.await
        }
    }

    fn timed<T>(
        &self,
        what: &'static str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let began = Instant::now();
        call.inspect(move |result| {
            self.context
                .stats
                .meters
                .called(what, result.is_ok(), began.elapsed())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_gets_four_minutes_and_other_calls_two_more_than_they_should_take() {
        let runtime = Runtime::new(
            plimsoll_cri::Runtime::new(""),
            Duration::from_secs(120),
            1,
            Arc::default(),
        );
        let limit = |what, expected| {
            runtime
                .limit_of(what, Duration::from_secs(expected))
                .as_secs()
        };
        assert_eq!(
            [
                limit("RunPodSandbox", 0),
                limit("CreateContainer", 0),
                limit("StopContainer", 30)
            ],
            [240, 120, 150]
        );
    }
}
