//! Creates a batch of pods at a given pace, and times them through a watch.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use plimsoll_api::WatchEvent;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    REQUESTS_IN_FLIGHT,
    namespace::Namespace,
    tracker::{Pod, Tracker},
    watching,
};

#[derive(Clone, Copy)]
pub struct Pace {
    /// The most pods that may be created and not yet Ready.
    pub concurrency: usize,
    /// The least time between two creates.
    pub interval: Duration,
    /// How long a place stays empty after its pod became Ready.
    pub pause: Duration,
}

impl Pace {
    pub const ALL_AT_ONCE: Self = Self {
        concurrency: usize::MAX,
        interval: Duration::ZERO,
        pause: Duration::ZERO,
    };
}

pub struct Batch<'a> {
    /// The pods are `NAME-0`, `NAME-1` and so on.
    pub name: &'a str,
    pub spec: &'a Value,
    pub pods: usize,
    pub pace: Pace,
    pub timeout: Duration,
}

impl Batch<'_> {
    /// Ends when every pod is Ready or never will be, or at the timeout. `progress` hears how many
    /// have got so far.
    pub async fn run(&self, namespace: &Namespace, progress: impl Fn(usize)) -> Result<Tracker> {
        let path = &namespace.pods();
        let mut watch = namespace.client().watch::<Pod>(path);
        watch.try_next().await.context("can't list pods")?;

        let mut tracker = Tracker::default();
        let mut requests = FuturesUnordered::new();
        let mut next_create = Instant::now();
        let deadline = next_create + self.timeout;
        while tracker.settled() < self.pods {
            let (created, settled) = (tracker.created(), tracker.settled());
            let full = created - settled >= self.pace.concurrency;
            let may_create = created < self.pods && !full && requests.len() < REQUESTS_IN_FLIGHT;
            tokio::select! {
                // Events come first, because each is timed when it is read.
                biased;
                event = watching::next(&mut watch) => {
                    let now = Instant::now();
                    match event.context("can't watch pods")? {
                        WatchEvent::Listed(pods) => pods.iter().for_each(|pod| tracker.changed(pod, now.into_std())),
                        WatchEvent::Changed(pod) => tracker.changed(&pod, now.into_std()),
                        WatchEvent::Deleted(pod) => tracker.deleted(&pod.metadata.name),
                    }
                    if full && tracker.settled() > settled {
                        next_create = next_create.max(now + self.pace.pause);
                    }
                    progress(tracker.settled());
                }
                Some(created) = requests.next() => created?,
                () = sleep_until(deadline) => break,
                () = sleep_until(next_create), if may_create => {
                    let name = format!("{}-{created}", self.name);
                    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": self.spec});
                    let now = Instant::now();
                    // From the plan, so that the timer's lateness doesn't add up, unless we were
                    // held back.
                    next_create = (next_create + self.pace.interval).max(now);
                    tracker.creating(name.clone(), now.into_std());
                    requests.push(async move {
                        let answer = namespace.client().post::<IgnoredAny>(path, &pod).await;
                        answer.map(drop).with_context(|| format!("can't create the pod {name}"))
                    });
                }
            }
        }
        Ok(tracker)
    }
}
