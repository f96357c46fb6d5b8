//! The task that runs one probe of one container.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Probe};
use plimsoll_node_pod::{PodEvents, PodExt};
use plimsoll_node_stats::{ProbeResult, StatsProvider};
use tokio::time::Instant;

use super::{
    attempt::{self, ProbeOutcome},
    schedule::{self, ProbeSchedule, ResultRun},
};
use crate::runtime::InstrumentedRuntime;

/// How often in a row an attempt is made while its outcome is unknown, as in kubelet.
const MAX_TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

impl ProbeKind {
    /// The container's probe of this kind, if it has one.
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
        }
    }

    /// The kind's name in events and metrics.
    fn name(self) -> &'static str {
        match self {
            Self::Startup => "Startup",
            Self::Readiness => "Readiness",
            Self::Liveness => "Liveness",
        }
    }
}

pub struct ProbeWorker {
    pub kind: ProbeKind,
    pub container_id: String,
    pub pod_ip: String,
    pub started_at: Timestamp,
    /// Whether an earlier agent found the container ready.
    pub was_ready: bool,
    /// Names the pod and the container to probe.
    pub events: PodEvents,
    pub runtime: InstrumentedRuntime,
    pub stats: Arc<StatsProvider>,
}

impl ProbeWorker {
    /// Probes until the task is dropped. Calls `report` with whether the container passes, each
    /// time that changes by the probe's thresholds.
    pub async fn run(self, report: impl Fn(bool)) {
        let name = self.events.container().unwrap_or_default();
        // Boxed, since a container's spec is large and this task is idle most of the time.
        let Some(container) = self.events.pod().container(name).map(Box::new) else {
            return;
        };
        let Some(probe) = self.kind.of(&container.container) else {
            return;
        };
        let age = Duration::try_from(Timestamp::now().duration_since(self.started_at))
            .unwrap_or_default();
        let is_readiness = self.kind == ProbeKind::Readiness;
        let mut schedule =
            ProbeSchedule::new(probe, is_readiness, age, self.was_ready, Instant::now());
        let mut results = ResultRun::default();
        let mut reported = None;
        loop {
            tokio::time::sleep_until(schedule.next_attempt()).await;
            let began = Instant::now();
            let outcome = Box::pin(self.attempt(&container.container, probe)).await;
            let passed = outcome.passed();
            if !(passed == Some(false) && schedule.excuses_failure()) {
                self.record(name, &outcome, began.elapsed());
                if let Some(result) = passed.and_then(|passed| results.add(passed, probe))
                    && reported.replace(result) != Some(result)
                {
                    report(result);
                }
            }
            schedule.advance(passed == Some(true), Instant::now());
        }
    }

    async fn attempt(&self, container: &Container, probe: &Probe) -> ProbeOutcome {
        let limit = schedule::timeout(probe);
        let once = || async {
            match &probe.exec {
                Some(action) => {
                    let runtime = self.runtime.for_pod(&self.events);
                    attempt::exec(&runtime, &self.container_id, container, action, limit).await
                }
                None => attempt::over_network(probe, container, &self.pod_ip, limit).await,
            }
        };
        for _ in 1..MAX_TRIES {
            match once().await {
                ProbeOutcome::Unknown(_) => {}
                outcome => return outcome,
            }
        }
        once().await
    }

    /// Counts an attempt in the metrics, and records an event unless it plainly succeeded.
    fn record(&self, container: &str, outcome: &ProbeOutcome, took: Duration) {
        let kind = self.kind.name();
        let result = match outcome.passed() {
            Some(true) => ProbeResult::Successful,
            Some(false) => ProbeResult::Failed,
            None => ProbeResult::Unknown,
        };
        let uid = self.events.pod().uid();
        self.stats
            .metrics
            .record_probe(uid, container, kind, result, took);
        let (reason, what, cause) = match outcome {
            ProbeOutcome::Success => return,
            ProbeOutcome::Warning(cause) => ("ProbeWarning", "warning", cause),
            ProbeOutcome::Failure(cause) => ("Unhealthy", "failed", cause),
            ProbeOutcome::Unknown(cause) => {
                ("Unhealthy", "errored and resulted in unknown state", cause)
            }
        };
        self.events
            .warning(reason, format!("{kind} probe {what}: {cause}"));
    }
}
