//! Evicts pods that exceed their own limits on local storage. A pod without limits isn't scanned.

use std::{collections::HashMap, sync::Arc, time::Duration};

use plimsoll_model::{PodPhase, Uid};
use tokio::{sync::watch, time::Instant};

use crate::{
    ActivePod, Eviction, NodeAgent,
    context::EvictionContext,
    observe::{self, StorageParts},
    policy::storage_limits::{LimitExceeded, MAX_SCAN_INTERVAL, Scan, StorageLimits},
};

/// The node isn't in danger, so the pod gets SIGTERM before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// Scans that are due within this time of each other are made together.
const BATCH_WINDOW: Duration = Duration::from_millis(500);

/// Scans each pod that has limits whenever it is due. `growth` counts the bytes by which the file
/// systems have grown.
pub async fn enforce<N: NodeAgent>(
    context: Arc<EvictionContext<N>>,
    mut growth: watch::Receiver<u64>,
) {
    // Each pod's latest scan, or `None` once the pod is being evicted.
    let mut scans: HashMap<Uid, Option<Scan>> = HashMap::new();
    loop {
        let mut previous = std::mem::take(&mut scans);
        let grown = *growth.borrow_and_update();
        let is_due = |scan: Scan| scan.next(grown) <= Instant::now() + BATCH_WINDOW;
        for pod in context.agent.active_pods() {
            if pod.critical {
                continue;
            }
            let Some(limits) = StorageLimits::of(pod.spec()) else {
                continue;
            };
            let scan = match previous.remove(&pod.uid()) {
                Some(scan) if !scan.is_some_and(is_due) => scan,
                _ => Box::pin(scan_or_evict(&context, &pod, &limits, grown)).await,
            };
            scans.insert(pod.uid(), scan);
        }
        let due = scans
            .values()
            .flatten()
            .map(|scan| scan.next(grown))
            .fold(Instant::now() + MAX_SCAN_INTERVAL, Instant::min);
        if let Ok(Err(_)) = tokio::time::timeout_at(due, growth.changed()).await {
            return;
        }
    }
}

/// Measures a pod, and returns how many more bytes it can write before it may be over a limit.
pub async fn measure_headroom<N: NodeAgent>(
    context: &EvictionContext<N>,
    pod: &ActivePod,
    limits: &StorageLimits,
) -> Result<u64, LimitExceeded> {
    let filesystems = context.signals.filesystems().await;
    let mut paths = context.agent.storage_paths(&pod.pod);
    paths.volumes.retain(|(name, _)| limits.cover_volume(name));
    let parts = StorageParts {
        logs: limits.cover_everything(),
        layers: limits.cover_everything(),
    };
    let usage = observe::pod_storage_usage(&context.signals, pod, paths, parts).await;
    limits.headroom(&usage, filesystems.has_dedicated_imagefs())
}

impl From<LimitExceeded> for Eviction {
    fn from(exceeded: LimitExceeded) -> Self {
        Self {
            message: exceeded.to_string(),
            grace: Some(GRACE_PERIOD),
            disruption: false,
        }
    }
}

/// Scans a pod. If it is over a limit, starts its eviction and returns `None`.
async fn scan_or_evict<N: NodeAgent>(
    context: &Arc<EvictionContext<N>>,
    pod: &ActivePod,
    limits: &StorageLimits,
    growth: u64,
) -> Option<Scan> {
    // The scan's duration sets the delay until the next, so it must not include a wait for the
    // runtime.
    context.signals.filesystems().await;
    let began = Instant::now();
    match measure_headroom(context, pod, limits).await {
        Ok(headroom) => {
            // A container may already be writing before the pod's status names it.
            let partial =
                limits.cover_everything() && PodPhase::of(&pod.status) != PodPhase::Running;
            Some(Scan {
                ended: Instant::now(),
                took: began.elapsed(),
                growth,
                headroom,
                partial,
            })
        }
        Err(exceeded) => {
            let context = context.clone();
            let pod = pod.pod.clone();
            tokio::spawn(async move { context.agent.evict(&pod, exceeded.into()).await });
            None
        }
    }
}
