//! Creates a batch of pods at a given pace, and times them through a watch.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use plimsoll_api::WatchEvent;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::limits::REQUESTS_IN_FLIGHT;
use crate::namespace::Namespace;
use crate::pod::Pod;
use crate::tracker::Tracker;
use crate::watch::next_event;

/// How fast pods are created.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most pods that may be created and not yet Ready.
    pub concurrency: usize,
    /// The least time between two creates.
    pub interval: Duration,
    /// When `concurrency` holds the next create back, how long to wait after a pod has settled.
    pub pause: Duration,
}

impl Pace {
    pub const ALL_AT_ONCE: Self = Self {
        concurrency: usize::MAX,
        interval: Duration::ZERO,
        pause: Duration::ZERO,
    };
}

/// A number of identical bare pods.
pub struct Batch<'a> {
    /// The pods are named `NAME-0`, `NAME-1` and so on.
    pub name: &'a str,
    pub spec: &'a Value,
    pub pods: usize,
    pub pace: Pace,
    pub timeout: Duration,
}

impl Batch<'_> {
    /// Runs until every pod has settled, or until the timeout. `progress` is called with the number
    /// of pods that have settled.
    pub async fn run(&self, namespace: &Namespace, progress: impl Fn(usize)) -> Result<Tracker> {
        let mut watch = namespace.client().watch::<Pod>(&namespace.pods_path());
        watch.try_next().await.context("can't list pods")?;

        let mut tracker = Tracker::default();
        let mut requests = FuturesUnordered::new();
        let mut next_create = Instant::now();
        let deadline = next_create + self.timeout;
        while tracker.settled() < self.pods {
            let created = tracker.created();
            let settled = tracker.settled();
            let is_full = created - settled >= self.pace.concurrency;
            let may_create = created < self.pods && !is_full && requests.len() < REQUESTS_IN_FLIGHT;
            tokio::select! {
                // Events come first, because each is timed when it is read.
                biased;
                event = next_event(&mut watch) => {
                    let now = Instant::now();
                    observe(&mut tracker, event.context("can't watch pods")?, now);
                    if is_full && tracker.settled() > settled {
                        next_create = next_create.max(now + self.pace.pause);
                    }
                    progress(tracker.settled());
                }
                Some(result) = requests.next() => result?,
                () = sleep_until(deadline) => break,
                () = sleep_until(next_create), if may_create => {
                    let name = format!("{}-{created}", self.name);
                    let pod = self.pod(&name);
                    let now = Instant::now();
                    // Counting from the planned time keeps the timer's lateness from adding up.
                    next_create = (next_create + self.pace.interval).max(now);
                    tracker.creating(name.clone(), now.into_std());
                    requests.push(create(namespace, name, pod));
                }
            }
        }
        Ok(tracker)
    }

    fn pod(&self, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": self.spec})
    }
}

async fn create(namespace: &Namespace, name: String, pod: Value) -> Result<()> {
    let result = namespace
        .client()
        .post::<IgnoredAny>(&namespace.pods_path(), &pod)
        .await;
    result.with_context(|| format!("can't create the pod {name}"))?;
    Ok(())
}

fn observe(tracker: &mut Tracker, event: WatchEvent<Pod>, now: Instant) {
    let pods = match &event {
        WatchEvent::Listed(pods) => pods,
        WatchEvent::Changed(pod) => std::slice::from_ref(pod),
        WatchEvent::Deleted(pod) => return tracker.deleted(&pod.metadata.name),
    };
    for pod in pods {
        tracker.changed(pod, now.into_std());
    }
}
