//! Takes one step against a shortage: frees what no pod needs, or else evicts one pod. It then
//! waits for the signal to recover, so that the next step doesn't evict a pod needlessly.

use std::{sync::Arc, time::Duration};

use plimsoll_base::task::blocking;
use plimsoll_model::requests::pod_requests;
use plimsoll_node_stats::Cgroup;
use tokio::time::{Instant, sleep};

use crate::{
    ActivePod, Eviction, NodeAgent,
    context::EvictionContext,
    local_storage,
    observe::{self, StorageParts},
    policy::{
        filesystems::FsContents,
        messages,
        rank::{self, Candidate},
        signal::{Observation, Signal, StarvedResource},
        storage_limits::StorageLimits,
        thrashing::Thrashing,
        thresholds::{MetThreshold, Urgency},
    },
};

/// The shortest grace period that kubelet gives a pod.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(1);
const RECOVERY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The reason to reclaim a resource.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Threshold(MetThreshold),
    Thrashing(Thrashing),
}

impl Shortage {
    pub fn signal(&self) -> Signal {
        match self {
            Self::Threshold(met) => met.signal,
            Self::Thrashing(found) => found.signal,
        }
    }

    pub fn urgency(&self) -> Urgency {
        match self {
            Self::Threshold(met) => met.urgency(),
            Self::Thrashing(_) => Urgency {
                is_hard: false,
                resource: StarvedResource::Memory,
            },
        }
    }
}

/// Takes one step. Returns false if there was nothing that could be done.
pub async fn run<N: NodeAgent>(context: Arc<EvictionContext<N>>, shortage: Shortage) -> bool {
    let reclaimer = Reclaimer { context: &context };
    let contents = match shortage.signal().filesystem() {
        Some(filesystem) => Some(context.signals.filesystems().await.contents(filesystem)),
        None => None,
    };
    if let (Shortage::Threshold(met), Some(contents)) = (&shortage, contents) {
        let acted = reclaimer.evict_pod_over_its_limit(met).await
            || reclaimer.reclaim_node_level(met, contents).await;
        if acted {
            return true;
        }
    }
    reclaimer.evict_top_ranked_pod(shortage, contents).await
}

/// The cap on an evicted pod's own grace period. `soft_cap` is `evictionMaxPodGracePeriod`.
fn grace_period_cap(urgency: Urgency, soft_cap: Option<Duration>) -> Option<Duration> {
    match (urgency.is_hard, urgency.resource) {
        // Within a second, the kernel's OOM killer might kill another pod.
        (true, StarvedResource::Memory) => Some(Duration::ZERO),
        (true, _) => Some(MIN_GRACE_PERIOD),
        (false, _) => soft_cap.map(|cap| cap.max(MIN_GRACE_PERIOD)),
    }
}

struct Reclaimer<'a, N> {
    context: &'a EvictionContext<N>,
}

impl<N: NodeAgent> Reclaimer<'_, N> {
    /// Evicts a pod that is over its own limit on storage. It would be evicted anyway, and that may
    /// spare all other pods. Returns whether there was one.
    async fn evict_pod_over_its_limit(&self, met: &MetThreshold) -> bool {
        if !self.context.settings.local_storage_capacity_isolation {
            return false;
        }
        for pod in self.context.evictable_pods() {
            let Some(limits) = StorageLimits::of(pod.spec()) else {
                continue;
            };
            if let Err(exceeded) =
                local_storage::measure_headroom(self.context, &pod, &limits).await
            {
                self.context.evict_and_wait(&pod, exceeded.into()).await;
                self.wait_for_recovery(met).await;
                return true;
            }
        }
        false
    }

    /// Removes dead containers and unused images, if they are among the file system's `contents`.
    /// Returns whether the signals should be read again before any pod is evicted.
    async fn reclaim_node_level(&self, met: &MetThreshold, contents: FsContents) -> bool {
        let agent = &self.context.agent;
        if contents.layers
            && agent.remove_dead_containers().await
            && self.wait_for_recovery(met).await
        {
            return true;
        }
        let Some(observation) = self.read_if_below_goal(met) else {
            return true;
        };
        let bytes = if met.signal.is_bytes() {
            met.goal - observation.available
        } else {
            u64::MAX
        };
        // An image's size is only the runtime's estimate. So if any image was removed, the next
        // step looks for more images before it evicts a pod.
        let removed = contents.images && agent.remove_unused_images(bytes).await;
        if removed {
            self.wait_for_recovery(met).await;
        }
        removed
    }

    /// Ranks the pods and evicts the first. `contents` is set if a file system is low. Returns
    /// false if no pod may be evicted.
    async fn evict_top_ranked_pod(&self, shortage: Shortage, contents: Option<FsContents>) -> bool {
        let signal = shortage.signal();
        let pods = self.context.evictable_pods();
        let usage = match contents {
            Some(contents) => self.disk_usage(signal, contents, &pods).await,
            None => self.cgroup_usage(&shortage, &pods).await,
        };
        let candidates = Vec::from_iter(pods.iter().zip(usage).map(|(pod, usage)| {
            let request = pod_requests(pod.spec()).get(signal.resource_name());
            Candidate {
                priority: pod.spec().priority.unwrap_or_default(),
                request: request.max(0) as u64,
                usage,
            }
        }));
        let first = rank::first(&candidates);
        let Some((pod, candidate)) =
            first.and_then(|index| pods.get(index).zip(candidates.get(index)))
        else {
            tracing::warn!(
                "the node is low on {}, but has no pod that may be evicted",
                signal.resource_name()
            );
            return false;
        };
        let message = match shortage {
            Shortage::Threshold(met) => {
                // Measuring the pods took time, in which the shortage may have ended.
                let Some(observation) = self.read_if_below_goal(&met) else {
                    return true;
                };
                messages::threshold_met(&MetThreshold { observation, ..met }, candidate)
            }
            Shortage::Thrashing(thrashing) => messages::thrashing(&thrashing, candidate),
        };
        let soft_cap = self.context.settings.eviction_max_pod_grace_period;
        let eviction = Eviction {
            message,
            grace: grace_period_cap(shortage.urgency(), soft_cap),
            disruption: true,
        };
        self.context.evict_and_wait(pod, eviction).await;
        if let Shortage::Threshold(met) = &shortage {
            self.wait_for_recovery(met).await;
        }
        true
    }

    /// Measures each pod's memory or PIDs, whichever is low.
    async fn cgroup_usage(&self, shortage: &Shortage, pods: &[ActivePod]) -> Vec<Option<u64>> {
        let read: fn(&Cgroup) -> Option<u64> = match (shortage, shortage.signal().resource()) {
            // While pods compete for the cache, it counts as memory in use.
            (Shortage::Thrashing(_), _) => |cgroup| Some(cgroup.memory()?.usage),
            (_, StarvedResource::Memory) => {
                |cgroup| Some(observe::unreclaimable(&cgroup.memory()?))
            }
            _ => Cgroup::tasks,
        };
        let reader = &self.context.signals.reader;
        let cgroups = Vec::from_iter(pods.iter().map(|pod| pod.cgroup(reader)));
        let measure = move |cgroup: Option<Cgroup>| Some(read(&cgroup?).unwrap_or_default());
        let mut usage: Vec<_> = blocking(move || cgroups.into_iter().map(measure).collect()).await;
        if let Shortage::Thrashing(thrashing) = shortage {
            // A pod that is too small to make a difference counts as using nothing, and so is
            // spared.
            for bytes in usage.iter_mut().flatten() {
                if !thrashing.is_eased_by(*bytes) {
                    *bytes = 0;
                }
            }
        }
        usage
    }

    /// Measures what each pod uses of the file system that is low.
    async fn disk_usage(
        &self,
        signal: Signal,
        contents: FsContents,
        pods: &[ActivePod],
    ) -> Vec<Option<u64>> {
        if !contents.volumes_and_logs && !contents.layers {
            // Images are shared, so no pod's part can be measured. Evicting a pod still lets its
            // images be removed.
            let usage = |pod: &ActivePod| (!pod.holds_an_image()).then_some(0);
            return pods.iter().map(usage).collect();
        }
        let parts = StorageParts {
            logs: contents.volumes_and_logs,
            layers: contents.layers,
        };
        let mut all = Vec::new();
        for pod in pods {
            let mut paths = self.context.agent.storage_paths(&pod.pod);
            if !contents.volumes_and_logs {
                paths.volumes.clear();
            }
            let usage = observe::pod_storage_usage(&self.context.signals, pod, paths, parts).await;
            let total = usage.total();
            let used = if signal.is_bytes() {
                total.bytes
            } else {
                total.inodes
            };
            // A pod whose containers are waiting to restart has no layer to measure, but evicting
            // it frees its dead containers and its images.
            let is_unknown = used == 0 && contents.layers && pod.holds_an_image();
            all.push((!is_unknown).then_some(used));
        }
        all
    }

    /// Reads the signal again. Returns `None` if it has reached the goal, or can't be read.
    fn read_if_below_goal(&self, met: &MetThreshold) -> Option<Observation> {
        let observation = self.context.signals.read(met.signal)?;
        (observation.available < met.goal).then_some(observation)
    }

    /// Waits for as long as the signal keeps rising, since a runtime deletes layers in its own
    /// time. Returns whether the signal reached the goal.
    async fn wait_for_recovery(&self, met: &MetThreshold) -> bool {
        let quiet_period = match met.signal.resource() {
            StarvedResource::Disk => Duration::from_secs(2),
            StarvedResource::Memory | StarvedResource::Pids => Duration::from_millis(200),
        };
        let mut highest = 0;
        let mut last_rise = Instant::now();
        let deadline = last_rise + 10 * quiet_period;
        while let Some(observation) = self.read_if_below_goal(met) {
            let now = Instant::now();
            if observation.available > highest {
                highest = observation.available;
                last_rise = now;
            }
            if now >= deadline.min(last_rise + quiet_period) {
                return false;
            }
            sleep(RECOVERY_POLL_INTERVAL).await;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hard_memory_threshold_kills_a_pod_unwarned() {
        let seconds = |is_hard, resource| {
            let cap = grace_period_cap(Urgency { is_hard, resource }, Some(Duration::ZERO));
            cap.unwrap().as_secs()
        };
        assert_eq!(seconds(true, StarvedResource::Memory), 0);
        assert_eq!(seconds(true, StarvedResource::Disk), 1);
        assert_eq!(seconds(true, StarvedResource::Pids), 1);
        assert_eq!(seconds(false, StarvedResource::Memory), 1);
    }
}
