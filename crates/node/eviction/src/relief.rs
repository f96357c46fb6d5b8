//! One step against a shortage: free what no pod needs, or else evict one pod, and wait until the
//! figures show it.

use std::{sync::Arc, time::Duration};

use plimsoll_base::lock;
use plimsoll_model::requests::pod_requests;
use plimsoll_node_stats::Cgroup;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    ActivePod, Eviction, NodeAgent, Shared,
    decide::{
        layout::Contents,
        limits::Limits,
        rank::{self, Claim},
        signal::{Resource, Signal},
        thrash::Thrashing,
        thresholds::{Breach, Urgency},
        words,
    },
    quota,
    sense::{self, blocking},
};

/// How long a pod may take to end, beyond its grace period, before the next is taken.
const PATIENCE: Duration = Duration::from_secs(30);
/// The least that kubelet gives a pod.
const LEAST_GRACE: Duration = Duration::from_secs(1);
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
pub async fn relieve<N: NodeAgent>(shared: Arc<Shared<N>>, mut cause: Cause) -> bool {
    let signal = cause.signal();
    let contents = match signal.disk() {
        Some(disk) => Some(shared.gauges.layout().await.contents(disk)),
        None => None,
    };
    if let (Cause::Threshold(breach), Some(contents)) = (&cause, contents)
        && (shared.evict_one_over_its_limit(breach).await || shared.reclaim(breach, contents).await)
    {
        return true;
    }
    let active_pods = shared.evictable();
    let mut usage = match contents {
        Some(contents) => shared.disk_usage(signal, contents, &active_pods).await,
        None => shared.cgroup_usage(&cause, &active_pods).await,
    };
    if let Cause::Thrashing(found) = &cause {
        usage
            .iter_mut()
            .flatten()
            .filter(|usage| !found.is_eased_by(**usage))
            .for_each(|usage| *usage = 0);
    }
    let claims = Vec::from_iter(active_pods.iter().zip(usage).map(|(tenant, usage)| {
        Claim {
            priority: tenant.spec().priority.unwrap_or_default(),
            request: pod_requests(tenant.spec())
                .get(signal.resource_name())
                .max(0) as u64,
            usage,
        }
    }));
    let Some((tenant, claim)) =
        rank::first(&claims).and_then(|first| active_pods.get(first).zip(claims.get(first)))
    else {
        tracing::warn!(
            "the node is low on {}, but has no pod that may be evicted",
            signal.resource_name()
        );
        return false;
    };
    let message = match &mut cause {
        Cause::Threshold(breach) => {
            // Measuring the pods took time.
            let Some(level) = shared
                .gauges
                .read(signal)
                .filter(|level| level.available < breach.goal)
            else {
                return true;
            };
            breach.level = level;
            words::breach(breach, claim)
        }
        Cause::Thrashing(found) => words::thrashing(found, claim),
    };
    let grace = grace(
        cause.urgency(),
        shared.settings.eviction_max_pod_grace_period,
    );
    shared
        .evict(
            tenant,
            Eviction {
                message,
                grace,
                disruption: true,
            },
        )
        .await;
    if let Cause::Threshold(breach) = &cause {
        shared.settles(breach).await;
    }
    true
}

/// The most that an evicted pod gets of its own grace period.
fn grace((hard, resource): Urgency, most_if_soft: Option<Duration>) -> Option<Duration> {
    match (hard, resource) {
        // In a second, the kernel's OOM killer might choose another pod.
        (true, Resource::Memory) => Some(Duration::ZERO),
        (true, _) => Some(LEAST_GRACE),
        (false, _) => most_if_soft.map(|most| most.max(LEAST_GRACE)),
    }
}

impl<N: NodeAgent> Shared<N> {
    fn evictable(&self) -> Vec<ActivePod> {
        let (mut active_pods, mut stuck) = (self.node.active_pods(), lock(&self.stuck));
        stuck.retain(|uid| active_pods.iter().any(|tenant| tenant.uid() == *uid));
        active_pods.retain(|tenant| !tenant.critical && !stuck.contains(&tenant.uid()));
        active_pods
    }

    /// A pod that is over its own limit on storage goes in any case, and that may spare all others.
    /// Says whether one went.
    async fn evict_one_over_its_limit(&self, breach: &Breach) -> bool {
        if !self.settings.local_storage_capacity_isolation {
            return false;
        }
        for tenant in self.evictable() {
            let Some(limits) = Limits::of(tenant.spec()) else {
                continue;
            };
            if let Err(eviction) = quota::headroom(self, &tenant, &limits).await {
                self.evict(&tenant, eviction).await;
                self.settles(breach).await;
                return true;
            }
        }
        false
    }

    /// Frees what no pod needs, on a file system with these `contents`. Says whether to look again
    /// before a pod goes.
    async fn reclaim(&self, breach: &Breach, contents: Contents) -> bool {
        if contents.layers && self.node.remove_dead_containers().await && self.settles(breach).await
        {
            return true;
        }
        let Some(level) = self
            .gauges
            .read(breach.signal)
            .filter(|level| level.available < breach.goal)
        else {
            return true;
        };
        let bytes = if breach.signal.is_bytes() {
            breach.goal - level.available
        } else {
            u64::MAX
        };
        // An image's size is only the runtime's estimate, so whatever went, the next step looks for
        // more.
        let removed = contents.images && self.node.remove_unused_images(bytes).await;
        if removed {
            self.settles(breach).await;
        }
        removed
    }

    /// What each pod has of the memory or the process IDs that are short.
    async fn cgroup_usage(&self, cause: &Cause, active_pods: &[ActivePod]) -> Vec<Option<u64>> {
        let read: fn(&Cgroup) -> Option<u64> = match (cause, cause.signal().resource()) {
            // Cache that is fought over is in use.
            (Cause::Thrashing(_), _) => |group| Some(group.memory()?.usage),
            (_, Resource::Memory) => |group| Some(sense::held(&group.memory()?)),
            _ => Cgroup::tasks,
        };
        let groups = Vec::from_iter(
            active_pods
                .iter()
                .map(|tenant| tenant.cgroup(&self.gauges.reader)),
        );
        blocking(move || {
            groups
                .iter()
                .map(|group| Some(read(group.as_ref()?).unwrap_or_default()))
                .collect()
        })
        .await
    }

    /// What each pod has on the file system that is short.
    async fn disk_usage(
        &self,
        signal: Signal,
        contents: Contents,
        active_pods: &[ActivePod],
    ) -> Vec<Option<u64>> {
        let Contents {
            volumes_and_logs,
            layers,
            ..
        } = contents;
        if !volumes_and_logs && !layers {
            // Images are shared, so no pod's part can be measured. Ending one still lets its images
            // go.
            return active_pods
                .iter()
                .map(|tenant| {
                    if tenant.holds_an_image() {
                        None
                    } else {
                        Some(0)
                    }
                })
                .collect();
        }
        let mut all = Vec::new();
        for tenant in active_pods {
            let mut storage_paths = self.node.storage_paths(&tenant.pod);
            storage_paths.volumes.retain(|_| volumes_and_logs);
            let found = sense::footprint(
                &self.gauges,
                tenant,
                storage_paths,
                volumes_and_logs,
                layers,
            )
            .await;
            let parts = found.volumes.iter().chain(&found.logs).chain(&found.layers);
            let used: u64 = parts
                .map(|(_, usage)| {
                    if signal.is_bytes() {
                        usage.bytes
                    } else {
                        usage.inodes
                    }
                })
                .sum();
            // A pod that is between two runs has no layer to measure, but its end frees its dead
            // containers and images.
            all.push(Some(used).filter(|used| *used > 0 || !(layers && tenant.holds_an_image())));
        }
        all
    }

    async fn evict(&self, tenant: &ActivePod, eviction: Eviction) {
        let own = tenant
            .spec()
            .termination_grace_period_seconds
            .unwrap_or(30)
            .clamp(0, u32::MAX.into());
        let grace = eviction
            .grace
            .unwrap_or(Duration::MAX)
            .min(Duration::from_secs(own as u64));
        if timeout(grace + PATIENCE, self.node.evict(&tenant.pod, eviction))
            .await
            .is_err()
        {
            tracing::warn!(
                "the evicted pod {} hasn't ended in time: going on without it",
                tenant.uid()
            );
            lock(&self.stuck).push(tenant.uid());
        }
    }

    /// Waits while what was freed is still arriving: a runtime deletes layers in its own time. Says
    /// whether it sufficed.
    async fn settles(&self, breach: &Breach) -> bool {
        let quiet = match breach.signal.resource() {
            Resource::Disk => Duration::from_secs(2),
            Resource::Memory | Resource::Pids => Duration::from_millis(200),
        };
        let (mut best, mut rose) = (0, Instant::now());
        let last = rose + 10 * quiet;
        while let Some(level) = self
            .gauges
            .read(breach.signal)
            .filter(|level| level.available < breach.goal)
        {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hard_memory_threshold_kills_a_pod_unwarned() {
        let seconds = |urgency| grace(urgency, Some(Duration::ZERO)).unwrap().as_secs();
        let hard = [Resource::Memory, Resource::Disk, Resource::Pids]
            .map(|resource| seconds((true, resource)));
        assert_eq!((hard, seconds((false, Resource::Memory))), ([0, 1, 1], 1));
    }
}
