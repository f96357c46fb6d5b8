//! What the controllers' port tells of them. The series have kube-controller-manager's names.

use std::collections::BTreeMap;
use std::sync::Mutex;

use plimsoll_base::lock;
use plimsoll_serving::component::{Component, Page};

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

    fn metrics(&self) -> String {
        let (figures, mut page) = (lock(&self.figures), Page::default());
        let mut by_queue = |name, kind, help, value: fn(&Tally) -> u64| {
            page.family(name, kind, help);
            figures.queues.iter().for_each(|(name, queue)| {
                page.sample(format_args!("{{name=\"{name}\"}}"), value(queue))
            });
        };
        by_queue(
            "workqueue_depth",
            "gauge",
            "Keys that wait for a controller.",
            |queue| queue.depth as u64,
        );
        by_queue(
            "workqueue_adds_total",
            "counter",
            "Keys that a controller has taken.",
            |queue| queue.done,
        );
        by_queue(
            "workqueue_retries_total",
            "counter",
            "Keys that failed, to be tried again.",
            |queue| queue.retries,
        );
        page.finish(
            self.elects
                .then_some(("kube-controller-manager", figures.leads == Some(true))),
        )
    }
}
