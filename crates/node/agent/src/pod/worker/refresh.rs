//! Brings a worker's observation of its pod up to date, and passes on what is new in it.

use std::sync::Arc;

use plimsoll_node_pod::PodEvents;
use plimsoll_topology::NodeAllocations;
use tokio::{sync::watch, time::Instant};

use crate::{
    pinning::{ObservedContainer, ResourceManager},
    pod::{
        api_status::ApiStatus,
        observe::{PodObserver, schedule::ObservationSchedule},
        observed::{ContainerRunState, ObservedPod},
        state::PodState,
    },
};

pub struct Refresher {
    observer: Arc<PodObserver>,
    resources: Arc<ResourceManager>,
    pub schedule: ObservationSchedule,
}

impl Refresher {
    pub fn new(observer: &Arc<PodObserver>, resources: &Arc<ResourceManager>) -> Self {
        Self {
            observer: observer.clone(),
            resources: resources.clone(),
            schedule: ObservationSchedule::default(),
        }
    }

    /// Changes whenever any pod gains or loses exclusive CPUs, NUMA memory or devices.
    pub fn watch_allocations(&self) -> watch::Receiver<NodeAllocations> {
        self.resources.watch_allocations()
    }

    /// Observes the pod into `state`. If the runtime can't be asked, returns when to try again.
    pub async fn refresh(
        &mut self,
        state: &mut PodState,
        api_status: Option<&ApiStatus>,
        events: &PodEvents,
    ) -> Result<(), Instant> {
        let observed = match self.observer.observe(events, &state.observed).await {
            Ok(observed) => observed,
            Err(error) => {
                tracing::warn!("can't ask the runtime about a pod: {error}");
                return Err(self.schedule.record_error(Instant::now()));
            }
        };
        self.schedule.record_success(&observed, Instant::now());
        self.handle_sandbox_changes(&state.observed, &observed, events);
        let started = observed
            .runs
            .iter()
            .filter(|run| run.state != ContainerRunState::Created);
        let containers = started.map(|run| ObservedContainer {
            id: &run.id,
            name: &run.name,
            is_running: run.is_live(),
        });
        self.resources.observe(state.pod(), containers);
        state.record_observation(observed, api_status);
        Ok(())
    }

    fn handle_sandbox_changes(&self, before: &ObservedPod, now: &ObservedPod, events: &PodEvents) {
        for sandbox in &now.sandboxes {
            let known = before.sandbox(&sandbox.id);
            if let Some(pid) = sandbox.pid
                && known.is_none_or(|known| known.pid.is_none())
            {
                self.resources.confine_pause_process(&sandbox.id, pid);
            }
            if let Some(defect) = sandbox.defect
                && known.is_none_or(|known| known.ready)
            {
                let message = format!("The pod's sandbox can't be used, since {defect}");
                events.warning("SandboxChanged", message);
            }
        }
    }
}
