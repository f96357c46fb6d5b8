//! Holds pods to their own limits on local storage. Pods without one are never scanned.

use std::{collections::HashMap, sync::Arc, time::Duration};

use plimsoll_model::Uid;
use tokio::{sync::watch, time::Instant};

use crate::{
    ActivePod, Eviction, NodeAgent, Shared,
    decide::limits::{Limits, SWEEP, Scan},
    sense,
};

/// The node isn't in danger, so the pod is told before it is killed.
const GRACE: Duration = Duration::from_secs(1);
/// Scans that are due within this time of each other are made together.
const SLACK: Duration = Duration::from_millis(500);

/// `growth` counts the bytes by which the file systems have grown.
pub async fn enforce<N: NodeAgent>(shared: Arc<Shared<N>>, mut growth: watch::Receiver<u64>) {
    // `None` for a pod that is being evicted.
    let mut scans: HashMap<Uid, Option<Scan>> = HashMap::new();
    loop {
        let mut before = std::mem::take(&mut scans);
        let grown = *growth.borrow_and_update();
        for tenant in shared
            .node
            .active_pods()
            .into_iter()
            .filter(|tenant| !tenant.critical)
        {
            let Some(limits) = Limits::of(tenant.spec()) else {
                continue;
            };
            let scan = match before.remove(&tenant.uid()) {
                Some(scan) if scan.is_none_or(|scan| scan.next(grown) > Instant::now() + SLACK) => {
                    scan
                }
                _ => Box::pin(check(&shared, &tenant, &limits, grown)).await,
            };
            scans.insert(tenant.uid(), scan);
        }
        let due = scans
            .values()
            .flatten()
            .map(|scan| scan.next(grown))
            .fold(Instant::now() + SWEEP, Instant::min);
        if let Ok(Err(_)) = tokio::time::timeout_at(due, growth.changed()).await {
            return;
        }
    }
}

/// How much more the pod may write, or its eviction if it is over a limit.
pub async fn headroom<N: NodeAgent>(
    shared: &Shared<N>,
    tenant: &ActivePod,
    limits: &Limits,
) -> Result<u64, Eviction> {
    let layout = shared.gauges.layout().await;
    let (mut storage_paths, all) = (
        shared.node.storage_paths(&tenant.pod),
        limits.cover_everything(),
    );
    storage_paths
        .volumes
        .retain(|(name, _)| limits.cover_volume(name));
    let used = sense::footprint(&shared.gauges, tenant, storage_paths, all, all).await;
    let headroom = limits.headroom(&used, layout.is_dedicated());
    headroom.map_err(|message| Eviction {
        message,
        grace: Some(GRACE),
        disruption: false,
    })
}

async fn check<N: NodeAgent>(
    shared: &Arc<Shared<N>>,
    tenant: &ActivePod,
    limits: &Limits,
    growth: u64,
) -> Option<Scan> {
    // A wait for the runtime must not count as part of the scan, whose length sets the rest after
    // it.
    shared.gauges.layout().await;
    let began = Instant::now();
    match headroom(shared, tenant, limits).await {
        Ok(headroom) => {
            // A container may have been writing, unseen, before the status named it.
            let partial =
                limits.cover_everything() && tenant.status.phase.as_deref() != Some("Running");
            Some(Scan {
                ended: Instant::now(),
                took: began.elapsed(),
                growth,
                headroom,
                partial,
            })
        }
        Err(eviction) => {
            let (shared, pod) = (shared.clone(), tenant.pod.clone());
            tokio::spawn(async move { shared.node.evict(&pod, eviction).await });
            None
        }
    }
}
