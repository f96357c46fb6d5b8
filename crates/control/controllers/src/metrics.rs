//! The controllers' metrics and readiness. The series have kube-controller-manager's names.

use std::collections::BTreeMap;
use std::sync::Mutex;

use plimsoll_base::lock;
use plimsoll_base::prometheus::{Encoder, Family, labels};
use plimsoll_serving::component::{Component, write_leader_status};

/// From this many keys in the queues, waking for each answer costs more than it gains.
const BUSY_FROM: usize = 32;

#[derive(Default)]
pub(crate) struct QueueMetrics {
    pub depth: usize,
    pub adds: u64,
    pub retries: u64,
}

#[derive(Default)]
struct State {
    /// `None` until the first round of the election has ended.
    is_leader: Option<bool>,
    queues: BTreeMap<&'static str, QueueMetrics>,
}

pub(crate) struct Metrics {
    has_election: bool,
    state: Mutex<State>,
}

impl Metrics {
    pub fn new(has_election: bool) -> Self {
        Self {
            has_election,
            state: Mutex::default(),
        }
    }

    pub fn set_leader(&self, is_leader: bool) {
        let mut state = lock(&self.state);
        state.is_leader = Some(is_leader);
        state.queues.values_mut().for_each(|queue| queue.depth = 0);
    }

    pub fn update_queue(&self, controller: &'static str, change: impl FnOnce(&mut QueueMetrics)) {
        change(lock(&self.state).queues.entry(controller).or_default());
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.state)
            .queues
            .values()
            .map(|queue| queue.depth)
            .sum::<usize>()
            >= BUSY_FROM
    }
}

impl Component for Metrics {
    fn readiness(&self) -> Result<(), &'static str> {
        lock(&self.state).is_leader.map(drop).ok_or("the Lease")
    }

    fn write_metrics(&self, out: &mut Encoder) {
        let state = lock(&self.state);
        let mut by_queue = |family: Family, value: fn(&QueueMetrics) -> u64| {
            out.family(family);
            for (name, queue) in &state.queues {
                out.sample(family.name, &[&labels(&[("name", name)])], value(queue));
            }
        };
        by_queue(
            Family::gauge("workqueue_depth", "Keys that wait for a controller."),
            |queue| queue.depth as u64,
        );
        by_queue(
            Family::counter("workqueue_adds_total", "Keys that a controller has taken."),
            |queue| queue.adds,
        );
        by_queue(
            Family::counter(
                "workqueue_retries_total",
                "Keys that failed, to be tried again.",
            ),
            |queue| queue.retries,
        );
        if self.has_election {
            write_leader_status(
                out,
                "kube-controller-manager",
                state.is_leader == Some(true),
            );
        }
    }
}
