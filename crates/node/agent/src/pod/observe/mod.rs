//! Asks the runtime what there is of one pod, like kubelet's `GetPodStatus`. It lists the pod's
//! sandboxes and containers, and asks for details only about those that have changed. It changes
//! nothing on the node.

mod containers;
mod oom_kills;
mod sandboxes;
pub(super) mod schedule;
pub(super) mod termination_message;
mod verbose;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use plimsoll_cri::{Error, v1::ContainerState};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_pod::{PodEvents, PodExt};
use plimsoll_node_stats::StatsReader;

use super::observed::{ContainerRun, ContainerRunState, Exit, ObservedPod};
use crate::runtime::{InstrumentedRuntime, labels};

/// Observes any of the node's pods.
pub struct PodObserver {
    pub runtime: InstrumentedRuntime,
    pub stats: StatsReader,
    pub settings: Arc<NodeSettings>,
}

impl PodObserver {
    /// Observes the pod that `events` is about. What `before` tracks about each run is carried
    /// over.
    pub(super) async fn observe(
        &self,
        events: &PodEvents,
        before: &ObservedPod,
    ) -> Result<ObservedPod, Error> {
        let pod = events.pod();
        let runtime = self.runtime.for_pod(events);
        let selector = BTreeMap::from([(labels::POD_UID.into(), pod.uid().to_string())]);
        let (sandboxes, containers) = tokio::try_join!(
            runtime.list_pod_sandboxes_with(selector.clone()),
            runtime.list_containers_with(selector),
        )?;

        let mut now = ObservedPod::default();
        let present = before.runs.iter().filter(|run| !run.removed);
        let known_runs: HashMap<_, _> = present.map(|run| (&*run.id, run)).collect();
        let mut has_new_exit = false;
        for listed in containers {
            now.fingerprint.add(&listed.id, listed.state);
            let known = known_runs.get(&*listed.id).copied();
            if let Some(known) = known.filter(|known| is_unchanged(&known.state, listed.state())) {
                now.runs.push(known.clone());
                continue;
            }
            has_new_exit |= listed.state() == ContainerState::ContainerExited;
            let runtime = self.runtime.for_pod(&events.for_container(listed.name()));
            now.runs
                .extend(containers::observe(&runtime, pod, &self.settings, listed, known).await?);
        }
        for listed in sandboxes {
            now.fingerprint.add(&listed.id, listed.state);
            let known = before.sandbox(&listed.id);
            // A container may have ended because its sandbox lost its network.
            let sandbox = sandboxes::observe(&runtime, pod, listed, known, has_new_exit).await?;
            now.sandboxes.extend(sandbox);
        }
        remember_removed(before, &mut now);
        oom_kills::find_missed(&self.stats, pod, before, &mut now).await;
        now.sort();
        Ok(now)
    }
}

fn is_unchanged(known: &ContainerRunState, listed: ContainerState) -> bool {
    matches!(
        (known, listed),
        (ContainerRunState::Created, ContainerState::ContainerCreated)
            | (ContainerRunState::Running, ContainerState::ContainerRunning)
            | (
                ContainerRunState::Exited(_),
                ContainerState::ContainerExited
            )
    )
}

/// Keeps the two latest runs of each container, even if someone has removed them from the runtime.
fn remember_removed(before: &ObservedPod, now: &mut ObservedPod) {
    let mut attempts = HashMap::<_, Vec<_>>::new();
    for run in &now.runs {
        attempts
            .entry(run.name.clone())
            .or_default()
            .push(run.attempt);
    }
    for old in before.runs.iter().filter(|old| !old.is_unstarted()) {
        let attempts = attempts.entry(old.name.clone()).or_default();
        let newer = attempts
            .iter()
            .filter(|attempt| **attempt > old.attempt)
            .count();
        if attempts.contains(&old.attempt) || newer >= 2 {
            continue;
        }
        let exit = old
            .exit()
            .cloned()
            .unwrap_or_else(|| Exit::unknown(Some(Timestamp::now())));
        now.runs.push(ContainerRun {
            state: ContainerRunState::Exited(exit),
            removed: true,
            ..old.clone()
        });
        attempts.push(old.attempt);
    }
}
