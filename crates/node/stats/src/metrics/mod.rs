//! Counts and times the agent's own work: probes, calls to the runtime, and pod starts.

mod histogram;
mod start_timer;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::Duration,
};

use plimsoll_base::lock;
use plimsoll_model::Uid;

pub(crate) use histogram::Histogram;
pub use start_timer::PodStartTimer;
pub(crate) use start_timer::START_PHASES;

/// The outcome of one attempt of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Successful,
    Failed,
    Unknown,
}

/// The counts of one probe of one container.
#[derive(Clone)]
pub(crate) struct ProbeMetrics {
    pub container: Box<str>,
    pub kind: &'static str,
    /// In the order of [`ProbeResult`].
    pub results: [u64; 3],
    pub times: Histogram,
}

/// The counts of one method of the runtime.
#[derive(Clone, Default)]
pub(crate) struct OperationMetrics {
    pub errors: u64,
    pub times: Histogram,
}

#[derive(Clone, Default)]
pub(crate) struct PodStartMetrics {
    /// In the order of [`START_PHASES`].
    pub phases: [Histogram; 4],
    pub total: Histogram,
}

/// The metrics that `/metrics` and `/metrics/probes` report.
#[derive(Default)]
pub struct AgentMetrics {
    pub(crate) probes: Mutex<HashMap<Uid, Vec<ProbeMetrics>>>,
    pub(crate) operations: Mutex<BTreeMap<&'static str, OperationMetrics>>,
    pub(crate) starts: Mutex<PodStartMetrics>,
}

impl AgentMetrics {
    /// Records one attempt of a probe. `kind` is `Startup`, `Readiness` or `Liveness`. The counts
    /// continue across the container's restarts.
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
            probes.push(ProbeMetrics {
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

    /// Drops the metrics of a pod that is gone.
    pub fn remove_pod(&self, pod: &Uid) {
        lock(&self.probes).remove(pod);
    }

    /// Records a call to the runtime. `name` is the CRI method, such as `RunPodSandbox`.
    pub fn record_runtime_operation(&self, name: &'static str, succeeded: bool, took: Duration) {
        let mut all = lock(&self.operations);
        let operation = all.entry(name).or_default();
        operation.errors += u64::from(!succeeded);
        operation.times.add(took);
    }

    /// Records that all of a pod's containers have started. Only the first call for a pod counts,
    /// and only if this agent created the pod's first sandbox.
    pub fn record_pod_start(&self, timer: &mut PodStartTimer) {
        if let Some(phases) = timer.stop() {
            let mut starts = lock(&self.starts);
            starts.total.add(phases.iter().sum());
            for (histogram, took) in starts.phases.iter_mut().zip(phases) {
                histogram.add(took);
            }
        }
    }
}
