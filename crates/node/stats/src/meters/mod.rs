//! What the agent counts and times of its own work.

mod histogram;
mod stopwatch;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::Duration,
};

use plimsoll_base::lock;
use plimsoll_model::Uid;

pub(crate) use histogram::{BOUNDS, Histogram};
pub(crate) use stopwatch::PHASES;
pub use stopwatch::PodStartTimer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Successful,
    Failed,
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Probe {
    pub container: Box<str>,
    pub kind: &'static str,
    /// In the order of [`ProbeResult`].
    pub results: [u64; 3],
    pub times: Histogram,
}

#[derive(Clone, Default)]
pub(crate) struct Operation {
    pub errors: u64,
    pub times: Histogram,
}

#[derive(Clone, Default)]
pub(crate) struct Starts {
    /// In the order of [`PHASES`].
    pub phases: [Histogram; 4],
    pub total: Histogram,
}

#[derive(Default)]
pub struct AgentMetrics {
    pub(crate) probes: Mutex<HashMap<Uid, Vec<Probe>>>,
    pub(crate) operations: Mutex<BTreeMap<&'static str, Operation>>,
    pub(crate) starts: Mutex<Starts>,
}

impl AgentMetrics {
    /// `kind` is `Startup`, `Readiness` or `Liveness`. The counts go on across the container's
    /// restarts.
    pub fn record_probe(
        &self,
        pod: Uid,
        container: &str,
        kind: &'static str,
        result: ProbeResult,
        took: Duration,
    ) {
        let mut all = lock(&self.probes);
        let probes = all.entry(pod).or_default();
        let known = probes
            .iter()
            .position(|probe| (&*probe.container, probe.kind) == (container, kind));
        let index = known.unwrap_or_else(|| {
            probes.reserve_exact(1);
            probes.push(Probe {
                container: container.into(),
                kind,
                results: [0; 3],
                times: Histogram::default(),
            });
            probes.len() - 1
        });
        probes[index].results[result as usize] += 1;
        probes[index].times.add(took);
    }

    /// For a pod that is gone.
    pub fn remove_pod(&self, pod: &Uid) {
        lock(&self.probes).remove(pod);
    }

    /// A call to the runtime, by CRI's name for it.
    pub fn record_runtime_operation(&self, name: &'static str, succeeded: bool, took: Duration) {
        let mut all = lock(&self.operations);
        let operation = all.entry(name).or_default();
        operation.errors += u64::from(!succeeded);
        operation.times.add(took);
    }

    /// For a pod whose containers have all started. Only the first call counts, and only if we made
    /// its first sandbox.
    pub fn record_pod_start(&self, stopwatch: &mut PodStartTimer) {
        if let Some(phases) = stopwatch.stop() {
            let mut starts = lock(&self.starts);
            starts.total.add(phases.iter().sum());
            starts
                .phases
                .iter_mut()
                .zip(phases)
                .for_each(|(histogram, took)| histogram.add(took));
        }
    }
}
