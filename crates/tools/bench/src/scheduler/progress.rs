//! Tells when a scheduler is done, at almost no cost.
//!
//! A watch of every pod would take CPU from the scheduler and the API server. It would also cost
//! more beside a scheduler that uses another encoding than the watch, and so skew the comparison.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plimsoll_api::{Watch, WatchEvent};
use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::fixture::{Fixture, pod_name};
use crate::list;

const UNBOUND: &str = "fieldSelector=spec.nodeName%3D";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The last event has come after this much silence, if there is one for each pod.
const SILENCE_IF_COMPLETE: Duration = Duration::from_secs(1);
/// A scheduler may drop events, so a longer silence ends the wait even if some are missing.
const SILENCE_IF_INCOMPLETE: Duration = Duration::from_secs(5);

/// Waits for the pods' bindings.
pub struct Bindings {
    /// Watches one pod near the end of the queue, for as long as it is unbound.
    marker: Watch<IgnoredAny>,
    /// Watches all unbound pods. It makes no request until the marker is bound.
    unbound: Watch<IgnoredAny>,
}

impl Bindings {
    /// Call it before the scheduler starts.
    pub async fn prepare(fixture: &Fixture) -> Result<Self> {
        let client = fixture.namespace.client();
        let unbound = format!("{}?{UNBOUND}", fixture.namespace.pods_path());
        let name = pod_name(fixture.pods - 1 - fixture.pods / 50);
        let mut marker = client.watch(&format!("{unbound},metadata.name%3D{name}"));
        marker.try_next().await.context("can't list pods")?;
        Ok(Self {
            marker,
            unbound: client.watch(&unbound),
        })
    }

    /// Returns when every pod is bound, in whatever order that happens.
    pub async fn wait_for_all(mut self) {
        wait_until_empty(&mut self.marker).await;
        wait_until_empty(&mut self.unbound).await;
    }
}

/// The collection must only shrink. It is taken to hold one object until a list says otherwise.
async fn wait_until_empty(watch: &mut Watch<IgnoredAny>) {
    let mut left = 1;
    while left > 0 {
        match watch.next().await {
            WatchEvent::Listed(pods) => left = pods.len(),
            WatchEvent::Deleted(_) => left -= 1,
            WatchEvent::Changed(_) => {}
        }
    }
}

/// Waits until no more events come, and returns what `read` gave just after the last one.
pub async fn read_at_last_event<T>(fixture: &Fixture, read: impl Fn() -> Result<T>) -> Result<T> {
    let path = fixture.events_path();
    let count = async || {
        let count = list::count(fixture.namespace.client(), &path).await;
        count.context("can't count the events")
    };
    let mut events = count().await?;
    let mut reading = read()?;
    let mut last_change = Instant::now();
    loop {
        let is_complete = events >= fixture.pods as usize;
        let silence = if is_complete {
            SILENCE_IF_COMPLETE
        } else {
            SILENCE_IF_INCOMPLETE
        };
        if last_change.elapsed() >= silence {
            return Ok(reading);
        }
        sleep(POLL_INTERVAL).await;
        let current = count().await?;
        if current != events {
            events = current;
            reading = read()?;
            last_change = Instant::now();
        }
    }
}
