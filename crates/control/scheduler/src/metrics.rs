//! What the scheduler's port tells of it. The series have kube-scheduler's names.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_base::prometheus::{Encoder, Family, labels};
use plimsoll_serving::component::{Component, write_leader_status};

use crate::config::Settings;

/// The bounds of the histogram's buckets double from this many seconds.
const FIRST_BOUND: f64 = 0.01;
const BUCKETS: usize = 20;
const BUSY_FROM: usize = 48;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Starting,
    Following,
    Syncing,
    Scheduling,
}

#[derive(Default)]
pub(crate) struct Gauges {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
    pub writes: usize,
}

#[derive(Default)]
pub(crate) struct Figures {
    phase: Phase,
    pub gauges: Gauges,
    pub unschedulable: u64,
    pub errors: u64,
    pub preemptions: u64,
    pub victims: u64,
    scheduled: u64,
    waits: [u64; BUCKETS],
    waited: Duration,
}

impl Figures {
    pub fn scheduled_after(&mut self, wait: Duration) {
        self.scheduled += 1;
        self.waited += wait;
        if let Some(bucket) = (0..BUCKETS).find(|bucket| wait.as_secs_f64() <= bound(*bucket)) {
            self.waits[bucket] += 1;
        }
    }
}

fn bound(bucket: usize) -> f64 {
    FIRST_BOUND * f64::from(1 << bucket)
}

pub(crate) struct Metrics {
    elects: bool,
    figures: Mutex<Figures>,
}

impl Metrics {
    pub fn new(settings: &Settings) -> Self {
        Self {
            elects: settings.election.is_some(),
            figures: Mutex::default(),
        }
    }

    pub fn figures(&self) -> MutexGuard<'_, Figures> {
        plimsoll_base::lock(&self.figures)
    }

    pub fn enter(&self, phase: Phase) {
        let mut figures = self.figures();
        (figures.phase, figures.gauges) = (phase, Gauges::default());
    }

    /// Whether so many writes are under way that the API server won't miss the next for a moment.
    pub fn is_busy(&self) -> bool {
        self.figures().gauges.writes >= BUSY_FROM
    }
}

impl Component for Metrics {
    fn readiness(&self) -> Result<(), &'static str> {
        match self.figures().phase {
            Phase::Starting => Err("the Lease"),
            Phase::Syncing => Err("the lists of pods, nodes and storage"),
            Phase::Following | Phase::Scheduling => Ok(()),
        }
    }

    fn write_metrics(&self, out: &mut Encoder) {
        let figures = self.figures();
        let gauges = &figures.gauges;
        let pending = Family::gauge(
            "scheduler_pending_pods",
            "Pods without a node, by what they wait for.",
        );
        out.family(pending);
        for (queue, pods) in [
            ("active", gauges.active),
            ("backoff", gauges.backoff),
            ("unschedulable", gauges.unschedulable),
            ("gated", gauges.gated),
        ] {
            out.sample(pending.name, &[&labels(&[("queue", queue)])], pods);
        }
        let attempts = Family::counter(
            "scheduler_schedule_attempts_total",
            "Tries to place a pod, by their result.",
        );
        out.family(attempts);
        for (result, tries) in [
            ("scheduled", figures.scheduled),
            ("unschedulable", figures.unschedulable),
            ("error", figures.errors),
        ] {
            out.sample(attempts.name, &[&labels(&[("result", result)])], tries);
        }
        let preemptions = Family::counter(
            "scheduler_preemption_attempts_total",
            "Preemptions that removed pods.",
        );
        out.single(preemptions, &[], figures.preemptions);
        let victims = Family::counter(
            "scheduler_preemption_victims_total",
            "Pods that preemption removed.",
        );
        out.single(victims, &[], figures.victims);
        let durations = Family::histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From entering the queue to being bound.",
        );
        out.family(durations);
        let buckets = (0..BUCKETS).map(bound).zip(figures.waits);
        out.histogram(
            durations.name,
            &[],
            buckets,
            figures.waited.as_secs_f64(),
            figures.scheduled,
        );
        if self.elects {
            let is_leader = matches!(figures.phase, Phase::Syncing | Phase::Scheduling);
            write_leader_status(out, "kube-scheduler", is_leader);
        }
    }
}
