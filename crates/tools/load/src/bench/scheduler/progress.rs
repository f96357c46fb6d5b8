//! Tells when a scheduler is done, at next to no cost. A watch of every pod would take CPU from it
//! and from the API server, and more from a scheduler whose encoding isn't the watch's.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plimsoll_api::{Watch, WatchEvent};
use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::scene::{Page, Scene, pod_name};

const UNBOUND: &str = "fieldSelector=spec.nodeName%3D";
const POLL: Duration = Duration::from_millis(200);
/// How long no event must have come, once there is one for each pod, and while there isn't.
const QUIET: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

pub struct Bindings {
    /// One pod near the end of the queue, while it is unbound.
    marker: Watch<IgnoredAny>,
    /// All unbound pods. It costs nothing until it is read.
    rest: Watch<IgnoredAny>,
}

impl Bindings {
    /// Call it before the scheduler starts.
    pub async fn prepare(scene: &Scene) -> Result<Self> {
        let (client, unbound) = (
            scene.namespace.client(),
            format!("{}?{UNBOUND}", scene.namespace.pods()),
        );
        let name = pod_name(scene.pods - 1 - scene.pods / 50);
        let mut marker = client.watch(&format!("{unbound},metadata.name%3D{name}"));
        marker.try_next().await.context("can't list pods")?;
        Ok(Self {
            marker,
            rest: client.watch(&unbound),
        })
    }

    /// Returns when the last pod is bound, in whatever order they are.
    pub async fn all(mut self) {
        until_empty(&mut self.marker).await;
        until_empty(&mut self.rest).await;
    }
}

/// For a collection that only shrinks, and that holds one object unless a list says otherwise.
async fn until_empty(watch: &mut Watch<IgnoredAny>) {
    let mut left = 1;
    while left > 0 {
        match watch.next().await {
            WatchEvent::Listed(pods) => left = pods.len(),
            WatchEvent::Deleted(_) => left -= 1,
            WatchEvent::Changed(_) => {}
        }
    }
}

/// What `read` gave just after the last event was written. A scheduler may drop events, so silence
/// ends the wait too.
pub async fn at_last_event<T>(scene: &Scene, read: impl Fn() -> Result<T>) -> Result<T> {
    // With no selector, etcd counts the rest without reading it.
    let path = format!("{}?limit=1", scene.events());
    let count = async || {
        let page: Page<IgnoredAny> = scene
            .namespace
            .client()
            .get(&path)
            .await
            .context("can't count the events")?;
        anyhow::Ok(page.items.len() + page.metadata.remaining_item_count)
    };
    let (mut events, mut reading, mut since) = (count().await?, read()?, Instant::now());
    while since.elapsed() < QUIET[usize::from(events < scene.pods as usize)] {
        sleep(POLL).await;
        let now = count().await?;
        if now != events {
            (events, reading, since) = (now, read()?, Instant::now());
        }
    }
    Ok(reading)
}
