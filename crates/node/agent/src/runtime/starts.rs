//! Paces the calls that create sandboxes and containers, and lets a stopping agent wait for them.

use std::{pin::pin, time::Duration};

use plimsoll_api::UrgentWork;
use tokio::{
    sync::{RwLock, Semaphore},
    time::timeout,
};

/// A sandbox's start gives up its permit after this long, so that a stuck one holds up no others.
const PERMIT_HELD_AT_MOST: Duration = Duration::from_secs(2);

/// Shared by all the starts of sandboxes and containers on the node.
pub struct StartLimiter {
    /// The runtime starts many pods sooner a few at a time than all at once.
    permits: Semaphore,
    /// Read-locked by each call in flight, and write-locked by an agent that is stopping.
    in_flight: RwLock<()>,
    /// On while calls are in flight. Events and unimportant status writes wait for it to go off.
    pub urgent_work: UrgentWork,
}

impl StartLimiter {
    pub fn new(cpus: usize) -> Self {
        Self {
            permits: Semaphore::new(cpus.saturating_add(1)),
            in_flight: RwLock::default(),
            urgent_work: UrgentWork::default(),
        }
    }

    /// Runs `start` once few others are under way.
    pub async fn with_permit<T>(&self, start: impl Future<Output = T>) -> T {
        let mut start = pin!(start);
        let permit = self.permits.acquire().await;
        if let Ok(done) = timeout(PERMIT_HELD_AT_MOST, &mut start).await {
            return done;
        }
        drop(permit);
        start.await
    }

    /// Makes a call that the runtime would give up halfway if the agent hung up.
    pub async fn track<T>(&self, call: impl Future<Output = T>) -> T {
        let _in_flight = self.in_flight.read().await;
        let _urgent = self.urgent_work.begin();
        call.await
    }

    /// Waits up to `limit` for the calls in flight. Once they have ended, no other ever begins.
    pub async fn close(&self, limit: Duration) {
        std::mem::forget(timeout(limit, self.in_flight.write()).await);
    }
}
