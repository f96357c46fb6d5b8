//! The eviction manager's loop. It reads the signals, updates the node's conditions, and starts a
//! reclaim for each shortage.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use plimsoll_base::task::blocking;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    NodeAgent, PressureConditions,
    context::EvictionContext,
    observe::{MemoryNotifier, ThrashingDetector},
    policy::{
        interval,
        pressure::NodePressure,
        signal::{Observations, Signal, StarvedResource},
        thresholds::{self, ThresholdConfig, ThresholdState, Urgency},
    },
    reclaim::{self, Shortage},
};

/// The least time between two readings when the kernel's notifications trigger them.
const MIN_NOTIFIED_INTERVAL: Duration = Duration::from_millis(50);
/// Growth of the file systems is published in steps of at least this many bytes.
const GROWTH_STEP: u64 = 1 << 20;

pub struct EvictionManager<N> {
    context: Arc<EvictionContext<N>>,
    conditions: PressureConditions,
    thresholds: Vec<ThresholdState>,
    observations: Observations,
    /// How long to wait before the next reading.
    interval: Duration,
    thrashing: ThrashingDetector,
    /// The memory limit of the pods' cgroup when `notifier` was last set up.
    notifier_limit: Option<u64>,
    /// `None` if the kernel refused, or if the pods' cgroup has no memory threshold.
    notifier: Option<MemoryNotifier>,
    /// The running reclaims. Each gives its shortage, and whether it could do anything about it.
    reclaims: FuturesUnordered<BoxFuture<'static, (Shortage, bool)>>,
    /// The urgency of each running reclaim.
    in_progress: Vec<Urgency>,
    /// The signals for which nothing could be done, and when to try again.
    retry_after: Vec<(Signal, Instant)>,
    /// `None` if `localStorageCapacityIsolation` is off.
    growth: Option<DiskGrowth>,
}

impl<N: NodeAgent> EvictionManager<N> {
    /// `growth` gets the number of bytes by which the file systems have grown in total.
    pub fn new(
        context: Arc<EvictionContext<N>>,
        conditions: PressureConditions,
        growth: Option<watch::Sender<u64>>,
    ) -> Self {
        let settings = &context.settings;
        let config = ThresholdConfig {
            hard: &settings.eviction_hard,
            soft: &settings.eviction_soft,
            grace: &settings.eviction_soft_grace_period,
            reclaim: &settings.eviction_minimum_reclaim,
            pods_are_limited: settings.enforce_node_allocatable,
            pids_are_reserved: settings.kube_reserved.contains_key("pid")
                || settings.system_reserved.contains_key("pid"),
        };
        Self {
            thresholds: config.states(),
            context,
            conditions,
            observations: Observations::default(),
            interval: Duration::ZERO,
            thrashing: ThrashingDetector::default(),
            notifier_limit: None,
            notifier: None,
            reclaims: FuturesUnordered::new(),
            in_progress: Vec::new(),
            retry_after: Vec::new(),
            growth: growth.map(DiskGrowth::new),
        }
    }

    /// Reads the signals again after each interval, notification or finished reclaim.
    pub async fn run(mut self: Box<Self>) {
        loop {
            let last_reading = Instant::now();
            self.update_notifier().await;
            let notified = async {
                match &self.notifier {
                    Some(notifier) if notifier.next().await.is_ok() => {
                        sleep_until(last_reading + MIN_NOTIFIED_INTERVAL).await
                    }
                    _ => pending().await,
                }
            };
            tokio::select! {
                    Some((shortage, acted)) = self.reclaims.next() => {
                        self.finish_reclaim(shortage, acted)
                    }
                    () = notified => {}
                    () = sleep_until(last_reading + self.interval) => {}
            }
            self.synchronize();
            self.check_thrashing().await;
        }
    }

    /// Reads the signals that have thresholds, and acts on the thresholds that are met.
    pub fn synchronize(&mut self) {
        let now = Instant::now();
        let mut observations = Observations::default();
        for signal in Signal::ALL {
            if self.thresholds.iter().any(|state| state.signal == signal) {
                observations.set(signal, self.context.signals.read(signal));
            }
        }
        let (pressure, met_thresholds) =
            thresholds::observe(&mut self.thresholds, &observations, now);
        self.conditions.update(pressure, now);
        self.interval =
            interval::next_interval(&self.thresholds, &self.observations, &observations);
        self.observations = observations;
        self.retry_after.retain(|(_, time)| now < *time);
        for met in met_thresholds {
            if met.new {
                self.record_threshold_met(met.signal);
            }
            self.start_reclaim(Shortage::Threshold(met));
        }
        if let Some(growth) = &mut self.growth {
            growth.update(self.context.signals.available_disk_bytes());
        }
    }

    async fn check_thrashing(&mut self) {
        let context = &self.context;
        let active_pods = || context.agent.active_pods();
        let check = self
            .thrashing
            .check(&self.observations, &context.signals.reader, active_pods);
        if let Some(thrashing) = check.await {
            self.conditions.raise(NodePressure {
                memory: true,
                ..NodePressure::default()
            });
            self.record_threshold_met(thrashing.signal);
            self.start_reclaim(Shortage::Thrashing(thrashing));
        }
    }

    fn record_threshold_met(&self, signal: Signal) {
        let message = format!("Attempting to reclaim {}", signal.resource_name());
        self.context
            .agent
            .record_warning("EvictionThresholdMet", message);
    }

    /// One reclaim runs at a time, since evicting one pod may end several shortages. Only a more
    /// urgent shortage doesn't wait for it.
    fn start_reclaim(&mut self, shortage: Shortage) {
        let urgency = shortage.urgency();
        let is_postponed = self
            .retry_after
            .iter()
            .any(|(signal, _)| *signal == shortage.signal());
        if is_postponed || self.in_progress.iter().any(|other| *other >= urgency) {
            return;
        }
        self.in_progress.push(urgency);
        let task = tokio::spawn(reclaim::run(self.context.clone(), shortage));
        self.reclaims.push(Box::pin(async move {
            (shortage, task.await.unwrap_or_default())
        }));
    }

    fn finish_reclaim(&mut self, shortage: Shortage, acted: bool) {
        self.in_progress
            .retain(|other| *other != shortage.urgency());
        let resource = shortage.signal().resource();
        if resource == StarvedResource::Memory {
            // Samples from before the eviction say nothing about the node without that pod.
            self.thrashing = ThrashingDetector::default();
        }
        if !acted {
            let delay = match resource {
                StarvedResource::Disk => Duration::from_secs(10),
                StarvedResource::Memory | StarvedResource::Pids => Duration::from_secs(1),
            };
            self.retry_after
                .push((shortage.signal(), Instant::now() + delay));
        }
    }

    /// Subscribes to the kernel's memory notifications for the pods' cgroup, at first and whenever
    /// the cgroup's limit has changed.
    async fn update_notifier(&mut self) {
        let Some(observation) = self.observations.get(Signal::AllocatableMemoryAvailable) else {
            return;
        };
        let Some(cgroup) = &self.context.signals.pods_cgroup else {
            return;
        };
        let limit = observation.capacity;
        if self.notifier_limit == Some(limit) {
            return;
        }
        // The kernel compares raw usage, which exceeds the working set by the cache. So there are
        // several marks between each threshold and the limit.
        let marks: Vec<_> = self
            .thresholds
            .iter()
            .filter(|state| state.signal == Signal::AllocatableMemoryAvailable)
            .flat_map(|state| {
                [4, 3, 2, 1].map(|quarters| state.threshold(observation) / 4 * quarters)
            })
            .map(|margin| limit.saturating_sub(margin))
            .collect();
        let cgroup = cgroup.clone();
        let warn = |error: &_| {
            tracing::warn!(
                "can't subscribe to memory cgroup notifications, so memory is only polled: {error}"
            )
        };
        self.notifier =
            blocking(move || MemoryNotifier::open(&cgroup, &marks).inspect_err(warn).ok()).await;
        self.notifier_limit = Some(limit);
    }
}

/// Adds up how much the file systems grow, which tells `local_storage` when a pod may have reached
/// a limit.
struct DiskGrowth {
    published: watch::Sender<u64>,
    total: u64,
    /// The bytes that were available on each file system at the last reading.
    available: [Option<u64>; 3],
}

impl DiskGrowth {
    fn new(published: watch::Sender<u64>) -> Self {
        Self {
            published,
            total: 0,
            available: [None; 3],
        }
    }

    fn update(&mut self, available: [Option<u64>; 3]) {
        let before = std::mem::replace(&mut self.available, available);
        let grown = before
            .into_iter()
            .zip(available)
            .filter_map(|(before, now)| before?.checked_sub(now?));
        self.total += grown.sum::<u64>();
        if self.total - *self.published.borrow() >= GROWTH_STEP {
            self.published.send_replace(self.total);
        }
    }
}
