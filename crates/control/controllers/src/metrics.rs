//! What the controllers' port tells of them. The series have kube-controller-manager's names.

use std::collections::BTreeMap;
use std::sync::Mutex;

use plimsoll_base::lock;
use plimsoll_base::prometheus::{Encoder, Family, labels};
use plimsoll_serving::component::{Component, write_leader_status};

/// From this many keys in the queues, waking for each answer costs more than it gains.
const BUSY_FROM: usize = 32;

#[derive(Default)]
pub(crate) struct Tally {
    pub depth: usize,
    pub done: u64,
    pub retries: u64,
}

#[derive(Default)]
struct Figures {
    /// `None` until the election has told.
    leads: Option<bool>,
    queues: BTreeMap<&'static str, Tally>,
}

pub(crate) struct Metrics {
    elects: bool,
    figures: Mutex<Figures>,
}

impl Metrics {
    pub fn new(elects: bool) -> Self {
        Self {
            elects,
            figures: Mutex::default(),
        }
    }

    pub fn lead(&self, leads: bool) {
        let mut figures = lock(&self.figures);
        figures.leads = Some(leads);
        figures
            .queues
            .values_mut()
            .for_each(|queue| queue.depth = 0);
    }

    pub fn count(&self, controller: &'static str, change: impl FnOnce(&mut Tally)) {
        change(lock(&self.figures).queues.entry(controller).or_default());
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.figures)
            .queues
            .values()
            .map(|queue| queue.depth)
            .sum::<usize>()
            >= BUSY_FROM
    }
}

impl Component for Metrics {
    fn readiness(&self) -> Result<(), &'static str> {
        lock(&self.figures).leads.map(drop).ok_or("the Lease")
    }

    fn write_metrics(&self, out: &mut Encoder) {
        let figures = lock(&self.figures);
        let mut by_queue = |family: Family, value: fn(&Tally) -> u64| {
            out.family(family);
            for (name, queue) in &figures.queues {
                out.sample(family.name, &[&labels(&[("name", name)])], value(queue));
            }
        };
        by_queue(
            Family::gauge("workqueue_depth", "Keys that wait for a controller."),
            |queue| queue.depth as u64,
        );
        by_queue(
            Family::counter("workqueue_adds_total", "Keys that a controller has taken."),
            |queue| queue.done,
        );
        by_queue(
            Family::counter(
                "workqueue_retries_total",
                "Keys that failed, to be tried again.",
            ),
            |queue| queue.retries,
        );
        if self.elects {
            write_leader_status(out, "kube-controller-manager", figures.leads == Some(true));
        }
    }
}
