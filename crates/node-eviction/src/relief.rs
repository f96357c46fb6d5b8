//! One step against a shortage: free what no pod needs, or else evict one pod, and wait until the figures show it.

use std::{sync::Arc, time::Duration};

use plimsoll_api::lock;
use plimsoll_model::requests::pod_requests;
use plimsoll_node_stats::Cgroup;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Eviction, Node, Shared, Tenant,
    decide::{
        rank::{self, Claim},
        signal::{Resource, Signal},
        thrash::Thrashing,
        thresholds::{Breach, Urgency},
        words,
    },
    sense::{self, blocking},
};

/// How long a pod may take to end, beyond its grace period, before the next is taken.
const PATIENCE: Duration = Duration::from_secs(30);
/// The least that a soft threshold gives a pod, as under kubelet.
const LEAST_SOFT_GRACE: Duration = Duration::from_secs(1);
const SETTLING_STEP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Threshold(Breach),
    Thrashing(Thrashing),
}

impl Cause {
    pub fn signal(&self) -> Signal {
        match self {
            Self::Threshold(breach) => breach.signal,
            Self::Thrashing(found) => found.signal,
        }
    }

    pub fn urgency(&self) -> Urgency {
        match self {
            Self::Threshold(breach) => breach.urgency(),
            Self::Thrashing(_) => (false, Resource::Memory),
        }
    }
}

/// False if there was nothing to be done.
pub async fn relieve<N: Node>(shared: Arc<Shared<N>>, mut cause: Cause) -> bool {
    let signal = cause.signal();
    if let Cause::Threshold(breach) = &cause
        && signal.resource() == Resource::Disk
        && shared.reclaim(breach).await
    {
        return true;
    }
    let mut tenants = shared.node.tenants();
    {
        let mut stuck = lock(&shared.stuck);
        stuck.retain(|uid| tenants.iter().any(|tenant| tenant.uid() == *uid));
        tenants.retain(|tenant| !tenant.critical && !stuck.contains(&tenant.uid()));
    }
    let mut usage = shared.usage(&cause, &tenants).await;
    if let Cause::Thrashing(found) = &cause {
        usage.iter_mut().flatten().filter(|usage| !found.is_eased_by(**usage)).for_each(|usage| *usage = 0);
    }
    let claims = Vec::from_iter(tenants.iter().zip(usage).map(|(tenant, usage)| Claim {
        priority: tenant.spec().priority.unwrap_or_default(),
        request: pod_requests(tenant.spec()).get(signal.resource_name()).max(0) as u64,
        usage,
    }));
    let Some(first) = rank::first(&claims) else {
        tracing::warn!("the node is low on {}, but has no pod that may be evicted", signal.resource_name());
        return false;
    };
    let message = match &mut cause {
        Cause::Threshold(breach) => {
            // Measuring the pods took time.
            let Some(level) = shared.gauges.read(signal).filter(|level| level.available < breach.goal) else {
                return true;
            };
            breach.level = level;
            words::breach(breach, &claims[first])
        }
        Cause::Thrashing(found) => words::thrashing(found, &claims[first]),
    };
    let (hard, _) = cause.urgency();
    let soft = shared.settings.eviction_max_pod_grace_period.map(|most| most.max(LEAST_SOFT_GRACE));
    let grace = if hard { Some(Duration::ZERO) } else { soft };
    shared.evict(&tenants[first], Eviction { message, grace, disruption: true }).await;
    if let Cause::Threshold(breach) = &cause {
        shared.settles(breach).await;
    }
    true
}

impl<N: Node> Shared<N> {
    /// Says whether that was enough.
    async fn reclaim(&self, breach: &Breach) -> bool {
        if self.node.remove_dead_containers().await && self.settles(breach).await {
            return true;
        }
        let Some(level) = self.gauges.read(breach.signal).filter(|level| level.available < breach.goal) else {
            return true;
        };
        let bytes = if breach.signal.is_bytes() { breach.goal - level.available } else { u64::MAX };
        // An image's size is only the runtime's estimate, so whatever went, the next step looks for more.
        let removed = self.has_layers(breach.signal) && self.node.remove_unused_images(bytes).await;
        if removed {
            self.settles(breach).await;
        }
        removed
    }

    fn has_layers(&self, signal: Signal) -> bool {
        signal.is_of_images() || !self.gauges.layers_are_apart()
    }

    /// What each pod has of the resource that is short.
    async fn usage(&self, cause: &Cause, tenants: &[Tenant]) -> Vec<Option<u64>> {
        let signal = cause.signal();
        let read: fn(&Cgroup) -> Option<u64> = match (cause, signal.resource()) {
            // Cache that is fought over is in use.
            (Cause::Thrashing(_), _) => |group| Some(group.memory()?.usage),
            (_, Resource::Memory) => |group| Some(sense::held(&group.memory()?)),
            (_, Resource::Pids) => Cgroup::tasks,
            (_, Resource::Disk) => {
                let mut all = Vec::new();
                for tenant in tenants {
                    all.push(Some(self.on_disk(signal, tenant).await));
                }
                return all;
            }
        };
        let groups = Vec::from_iter(tenants.iter().map(|tenant| tenant.cgroup(&self.gauges.reader)));
        blocking(move || groups.iter().map(|group| Some(read(group.as_ref()?).unwrap_or_default())).collect()).await
    }

    async fn on_disk(&self, signal: Signal, tenant: &Tenant) -> u64 {
        let mut places = self.node.places(&tenant.pod);
        let files = !(signal.is_of_images() && self.gauges.layers_are_apart());
        places.volumes.retain(|_| files);
        let found = sense::footprint(&self.gauges, tenant, places, files, self.has_layers(signal)).await;
        let parts = found.volumes.iter().chain(&found.logs).chain(&found.layers);
        parts.map(|(_, usage)| if signal.is_bytes() { usage.bytes } else { usage.inodes }).sum()
    }

    async fn evict(&self, tenant: &Tenant, eviction: Eviction) {
        let own = tenant.spec().termination_grace_period_seconds.unwrap_or(30).clamp(0, u32::MAX.into());
        let grace = eviction.grace.unwrap_or(Duration::MAX).min(Duration::from_secs(own as u64));
        if timeout(grace + PATIENCE, self.node.evict(&tenant.pod, eviction)).await.is_err() {
            tracing::warn!("the evicted pod {} hasn't ended in time: going on without it", tenant.uid());
            lock(&self.stuck).push(tenant.uid());
        }
    }

    /// Waits while what was freed is still arriving: a runtime deletes layers in its own time. Says whether it sufficed.
    async fn settles(&self, breach: &Breach) -> bool {
        let quiet = match breach.signal.resource() {
            Resource::Disk => Duration::from_secs(2),
            Resource::Memory | Resource::Pids => Duration::from_millis(200),
        };
        let (mut best, mut rose) = (0, Instant::now());
        let last = rose + 10 * quiet;
        while let Some(level) = self.gauges.read(breach.signal).filter(|level| level.available < breach.goal) {
            let now = Instant::now();
            if level.available > best {
                (best, rose) = (level.available, now);
            }
            if now >= last.min(rose + quiet) {
                return false;
            }
            sleep(SETTLING_STEP).await;
        }
        true
    }
}
