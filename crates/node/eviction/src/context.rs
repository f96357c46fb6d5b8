//! The state that this crate's tasks share.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use plimsoll_base::lock;
use plimsoll_model::Uid;
use plimsoll_node_config::NodeSettings;
use tokio::time::timeout;

use crate::{ActivePod, Eviction, NodeAgent, observe::SignalReader};

/// How long a pod may take to terminate, beyond its grace period, before another pod is evicted.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The agent, its settings and its signals, for the manager, the reclaims and the storage scans.
pub struct EvictionContext<N> {
    pub agent: N,
    pub settings: Arc<NodeSettings>,
    pub signals: SignalReader,
    /// Evicted pods that didn't terminate in time. They aren't chosen again.
    stuck: Mutex<Vec<Uid>>,
}

impl<N: NodeAgent> EvictionContext<N> {
    pub fn new(agent: N, settings: Arc<NodeSettings>, signals: SignalReader) -> Self {
        Self {
            agent,
            settings,
            signals,
            stuck: Mutex::default(),
        }
    }

    /// Lists the active pods that are neither critical nor stuck in an earlier eviction.
    pub fn evictable_pods(&self) -> Vec<ActivePod> {
        let mut pods = self.agent.active_pods();
        let mut stuck = lock(&self.stuck);
        stuck.retain(|uid| pods.iter().any(|pod| pod.uid() == *uid));
        pods.retain(|pod| !pod.critical && !stuck.contains(&pod.uid()));
        pods
    }

    /// Evicts a pod and waits until it has terminated, or until it counts as stuck.
    pub async fn evict_and_wait(&self, pod: &ActivePod, eviction: Eviction) {
        let seconds = pod.spec().termination_grace_period_seconds.unwrap_or(30);
        let own_grace = Duration::from_secs(seconds.clamp(0, u32::MAX.into()) as u64);
        let grace = eviction.grace.map_or(own_grace, |cap| cap.min(own_grace));
        let evicted = self.agent.evict(&pod.pod, eviction);
        if timeout(grace + TERMINATION_TIMEOUT, evicted).await.is_err() {
            tracing::warn!(
                "the evicted pod {} hasn't ended in time: going on without it",
                pod.uid()
            );
            lock(&self.stuck).push(pod.uid());
        }
    }
}
