//! The loop that looks at the node, keeps its conditions, and starts a relief for each shortage.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    NodeAgent, PressureConditions, Shared,
    decide::{
        pace,
        pressure::NodePressure,
        signal::{Readings, Resource, Signal},
        thresholds::{self, Policy, Rule, Urgency},
    },
    relief::{Cause, relieve},
    sense::{Churn, Notices, blocking},
};

/// The least time from a look to the next that a notice brings about.
const NOTICE_GAP: Duration = Duration::from_millis(50);
/// Growth of the file systems is passed on in steps of at least this many bytes.
const GROWTH_STEP: u64 = 1 << 20;

pub struct Monitor<N> {
    shared: Arc<Shared<N>>,
    conditions: PressureConditions,
    rules: Vec<Rule>,
    readings: Readings,
    pause: Duration,
    churn: Churn,
    /// With the limit that they were asked for under. `None` inside where the kernel refused.
    notices: Option<(u64, Option<Notices>)>,
    /// Each ends with its cause, and whether it could do anything.
    reliefs: FuturesUnordered<BoxFuture<'static, (Cause, bool)>>,
    under_way: Vec<Urgency>,
    /// Signals for which nothing could be done, and when to try again.
    resting: Vec<(Signal, Instant)>,
    growth: Option<watch::Sender<u64>>,
    room: [Option<u64>; 3],
    grown: u64,
}

impl<N: NodeAgent> Monitor<N> {
    pub fn new(
        shared: Arc<Shared<N>>,
        conditions: PressureConditions,
        growth: Option<watch::Sender<u64>>,
    ) -> Self {
        let settings = &shared.settings;
        let policy = Policy {
            hard: &settings.eviction_hard,
            soft: &settings.eviction_soft,
            grace: &settings.eviction_soft_grace_period,
            reclaim: &settings.eviction_minimum_reclaim,
            pods_are_limited: settings.enforce_node_allocatable,
            pids_are_reserved: settings.kube_reserved.contains_key("pid")
                || settings.system_reserved.contains_key("pid"),
        };
        Self {
            rules: policy.rules(),
            shared,
            conditions,
            readings: Readings::default(),
            pause: Duration::ZERO,
            churn: Churn::default(),
            notices: None,
            reliefs: FuturesUnordered::new(),
            under_way: Vec::new(),
            resting: Vec::new(),
            growth,
            room: [None; 3],
            grown: 0,
        }
    }

    pub async fn run(mut self: Box<Self>) {
        loop {
            let looked = Instant::now();
            self.ask_for_notices().await;
            let notices = self
                .notices
                .as_ref()
                .and_then(|(_, notices)| notices.as_ref());
            let notice = async {
                match notices {
                    Some(notices) if notices.next().await.is_ok() => {
                        sleep_until(looked + NOTICE_GAP).await
                    }
                    _ => pending().await,
                }
            };
            tokio::select! {
                Some((cause, acted)) = self.reliefs.next() => self.finish(cause, acted),
                () = notice => {}
                () = sleep_until(looked + self.pause) => {}
            }
            self.look();
            self.look_for_thrashing().await;
        }
    }

    pub fn look(&mut self) {
        let (mut readings, now) = (Readings::default(), Instant::now());
        for signal in Signal::ALL
            .into_iter()
            .filter(|signal| self.rules.iter().any(|rule| rule.signal == *signal))
        {
            readings.set(signal, self.shared.gauges.read(signal));
        }
        let (met, breaches) = thresholds::observe(&mut self.rules, &readings, now);
        self.conditions.note(met, now);
        self.pause = pace::pause(&self.rules, &self.readings, &readings);
        self.readings = readings;
        self.resting.retain(|(_, until)| now < *until);
        for breach in breaches {
            if breach.new {
                self.announce(breach.signal);
            }
            self.begin(Cause::Threshold(breach));
        }
        self.follow_growth();
    }

    async fn look_for_thrashing(&mut self) {
        let shared = &self.shared;
        if let Some(found) = self
            .churn
            .look(&self.readings, &shared.gauges.reader, || {
                shared.node.active_pods()
            })
            .await
        {
            self.conditions.raise(NodePressure {
                memory: true,
                ..NodePressure::default()
            });
            self.announce(found.signal);
            self.begin(Cause::Thrashing(found));
        }
    }

    fn announce(&self, signal: Signal) {
        self.shared.node.record_warning(
            "EvictionThresholdMet",
            format!("Attempting to reclaim {}", signal.resource_name()),
        );
    }

    /// One pod goes at a time, since that may end several shortages. Only a more urgent one doesn't
    /// wait.
    fn begin(&mut self, cause: Cause) {
        let resting = self
            .resting
            .iter()
            .any(|(signal, _)| *signal == cause.signal());
        if !resting && self.under_way.iter().all(|other| *other < cause.urgency()) {
            self.under_way.push(cause.urgency());
            let relief = tokio::spawn(relieve(self.shared.clone(), cause));
            self.reliefs.push(Box::pin(async move {
                (cause, relief.await.unwrap_or_default())
            }));
        }
    }

    fn finish(&mut self, cause: Cause, acted: bool) {
        self.under_way.retain(|other| *other != cause.urgency());
        if cause.signal().resource() == Resource::Memory {
            // What went before says nothing of the node without that pod.
            self.churn = Churn::default();
        }
        if !acted {
            let rest = Duration::from_secs(if cause.signal().resource() == Resource::Disk {
                10
            } else {
                1
            });
            self.resting.push((cause.signal(), Instant::now() + rest));
        }
    }

    fn follow_growth(&mut self) {
        let Some(growth) = &self.growth else { return };
        let before = std::mem::replace(&mut self.room, self.shared.gauges.room());
        let taken = before
            .into_iter()
            .zip(self.room)
            .filter_map(|(before, now)| before?.checked_sub(now?));
        self.grown += taken.sum::<u64>();
        if self.grown - *growth.borrow() >= GROWTH_STEP {
            growth.send_replace(self.grown);
        }
    }

    async fn ask_for_notices(&mut self) {
        let Some((level, group)) = self
            .readings
            .get(Signal::PodsMemory)
            .zip(self.shared.gauges.pods.as_ref())
        else {
            return;
        };
        if self
            .notices
            .as_ref()
            .is_some_and(|(limit, _)| *limit == level.capacity)
        {
            return;
        }
        // Usage runs ahead of the working set by the cache, so the marks go on from each threshold
        // towards the limit.
        let rules = self
            .rules
            .iter()
            .filter(|rule| rule.signal == Signal::PodsMemory);
        let margins = rules
            .flat_map(|rule| [4, 3, 2, 1].map(|quarters| rule.threshold(level) / 4 * quarters));
        let (marks, group) = (
            Vec::from_iter(margins.map(|margin| level.capacity.saturating_sub(margin))),
            group.clone(),
        );
        let warn = |error: &_| {
            tracing::warn!(
                "the kernel gives no notice of low memory, so it is only polled: {error}"
            )
        };
        let notices = blocking(move || Notices::open(&group, &marks).inspect_err(warn).ok()).await;
        self.notices = Some((level.capacity, notices));
    }
}
