//! The scheduler's readiness and metrics. The series have kube-scheduler's names.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_base::prometheus::{Encoder, Family, labels};
use plimsoll_serving::component::{Component, write_leader_status};

use crate::queue::QueueLengths;

const PENDING_PODS: Family = Family::gauge(
    "scheduler_pending_pods",
    "Pods without a node, by what they wait for.",
);
const ATTEMPTS: Family = Family::counter(
    "scheduler_schedule_attempts_total",
    "Tries to place a pod, by their result.",
);
const PREEMPTIONS: Family = Family::counter(
    "scheduler_preemption_attempts_total",
    "Preemptions that removed pods.",
);
const VICTIMS: Family = Family::counter(
    "scheduler_preemption_victims_total",
    "Pods that preemption removed.",
);
const SCHEDULING_DURATION: Family = Family::histogram(
    "scheduler_pod_scheduling_sli_duration_seconds",
    "From entering the queue to being bound.",
);

/// The upper bound of the histogram's first bucket. Each further bound is twice the one before.
const FIRST_BUCKET_SECONDS: f64 = 0.01;
const BUCKETS: usize = 20;
/// The scheduler counts as busy with this many writes in flight.
const BUSY_WRITES: usize = 48;

/// How far this process has come towards scheduling.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum LeaderPhase {
    /// It doesn't know yet who holds the Lease.
    #[default]
    Starting,
    /// Another process holds the Lease.
    Following,
    /// It leads, and waits for the first list of each kind.
    Syncing,
    Scheduling,
}

#[derive(Default)]
pub(crate) struct MetricValues {
    phase: LeaderPhase,
    pub pending_pods: QueueLengths,
    pub writes_in_flight: usize,
    pub unschedulable_attempts: u64,
    pub failed_attempts: u64,
    pub preemptions: u64,
    pub victims: u64,
    scheduled_pods: u64,
    duration_buckets: [u64; BUCKETS],
    duration_sum: Duration,
}

impl MetricValues {
    /// Counts a pod that was bound this long after it entered the queue.
    pub fn record_scheduled(&mut self, duration: Duration) {
        self.scheduled_pods += 1;
        self.duration_sum += duration;
        if let Some(bucket) = bucket_bounds().position(|bound| duration.as_secs_f64() <= bound) {
            self.duration_buckets[bucket] += 1;
        }
    }
}

fn bucket_bounds() -> impl Iterator<Item = f64> {
    (0..BUCKETS).map(|bucket| FIRST_BUCKET_SECONDS * f64::from(1 << bucket))
}

pub(crate) struct Metrics {
    has_leader_election: bool,
    values: Mutex<MetricValues>,
}

impl Metrics {
    pub fn new(has_leader_election: bool) -> Self {
        Self {
            has_leader_election,
            values: Mutex::default(),
        }
    }

    pub fn values(&self) -> MutexGuard<'_, MetricValues> {
        plimsoll_base::lock(&self.values)
    }

    /// Also resets the gauges, since each term of leadership starts with an empty queue.
    pub fn set_phase(&self, phase: LeaderPhase) {
        let mut values = self.values();
        values.phase = phase;
        values.pending_pods = QueueLengths::default();
        values.writes_in_flight = 0;
    }

    /// Whether so many writes are in flight that the API server has work even if the scheduler
    /// sleeps for a moment. The runtime then takes in the answers in batches.
    pub fn is_busy(&self) -> bool {
        self.values().writes_in_flight >= BUSY_WRITES
    }
}

impl Component for Metrics {
    fn readiness(&self) -> Result<(), &'static str> {
        match self.values().phase {
            LeaderPhase::Starting => Err("the Lease"),
            LeaderPhase::Syncing => Err("the lists of pods, nodes and storage"),
            LeaderPhase::Following | LeaderPhase::Scheduling => Ok(()),
        }
    }

    fn write_metrics(&self, out: &mut Encoder) {
        let values = self.values();
        out.family(PENDING_PODS);
        for (queue, pods) in [
            ("active", values.pending_pods.active),
            ("backoff", values.pending_pods.backoff),
            ("unschedulable", values.pending_pods.unschedulable),
            ("gated", values.pending_pods.gated),
        ] {
            out.sample(PENDING_PODS.name, &[&labels(&[("queue", queue)])], pods);
        }
        out.family(ATTEMPTS);
        for (result, attempts) in [
            ("scheduled", values.scheduled_pods),
            ("unschedulable", values.unschedulable_attempts),
            ("error", values.failed_attempts),
        ] {
            out.sample(ATTEMPTS.name, &[&labels(&[("result", result)])], attempts);
        }
        out.single(PREEMPTIONS, &[], values.preemptions);
        out.single(VICTIMS, &[], values.victims);
        out.family(SCHEDULING_DURATION);
        out.histogram(
            SCHEDULING_DURATION.name,
            &[],
            bucket_bounds().zip(values.duration_buckets),
            values.duration_sum.as_secs_f64(),
            values.scheduled_pods,
        );
        if self.has_leader_election {
            let is_leader = matches!(values.phase, LeaderPhase::Syncing | LeaderPhase::Scheduling);
            write_leader_status(out, "kube-scheduler", is_leader);
        }
    }
}
