//! Passes a pod's status on to all who need it: the rest of the agent, the offline cache and the
//! API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_api::{Client, UrgentWork};
use plimsoll_model::{PodPhase, Uid};
use plimsoll_node_objects::OfflineCache;
use plimsoll_node_pod::PodExt;
use plimsoll_node_server::PodView;
use plimsoll_node_stats::{PodStartTimer, StatsProvider};
use tokio::{sync::watch, time::Instant};

use super::message::{Inbox, Message};
use crate::pod::{
    api_status::ApiStatus,
    desired::DesiredPod,
    plan::should_delete_from_api,
    state::PodState,
    status::manager::{NextWrite, StatusManager},
};

/// The offline cache's name for pods.
const CACHE_KIND: &str = "pod";

/// The pods that an earlier agent left in the offline cache, each with its last status.
pub fn cached_pods(cache: &OfflineCache) -> Vec<Pod> {
    cache.all(CACHE_KIND)
}

/// Where the statuses of all pods go.
pub struct StatusSinks {
    /// `None` on a standalone node.
    pub client: Option<Client>,
    pub cache: OfflineCache,
    pub stats: Arc<StatsProvider>,
    /// Active while the runtime is starting sandboxes or containers.
    pub starts: UrgentWork,
}

/// Publishes one pod's status.
pub struct StatusPublisher {
    sinks: Arc<StatusSinks>,
    inbox: Inbox,
    view: watch::Sender<PodView>,
    pub manager: StatusManager,
    is_cached: bool,
}

impl StatusPublisher {
    /// Until the first status is published, the view shows the API's.
    pub fn new(sinks: &Arc<StatusSinks>, inbox: &Inbox, desired: &DesiredPod) -> Self {
        let mut manager = StatusManager::default();
        manager.observe(desired.api_status.as_ref());
        let status = manager.api_status().map(|api| api.status.clone());
        let view = PodView {
            pod: desired.pod.clone(),
            status: Arc::new(status.unwrap_or_default()),
            sandbox_id: None,
        };
        Self {
            sinks: sinks.clone(),
            inbox: inbox.clone(),
            view: watch::Sender::new(view),
            manager,
            is_cached: false,
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<PodView> {
        self.view.subscribe()
    }

    /// The status that was published last.
    pub fn current(&self) -> Arc<PodStatus> {
        self.view.borrow().status.clone()
    }

    pub fn api_status(&self) -> Option<&ApiStatus> {
        self.manager.api_status()
    }

    /// Returns when to call again, if a write to the API server is held back or backing off.
    pub fn publish(
        &mut self,
        state: &PodState,
        status: PodStatus,
        start_timer: &mut PodStartTimer,
        now: Instant,
    ) -> Option<Instant> {
        let previous = self.current();
        let status = if status == *previous {
            previous
        } else {
            Arc::new(status)
        };
        if matches!(
            PodPhase::of(&status),
            PodPhase::Running | PodPhase::Succeeded
        ) {
            self.sinks.stats.metrics.record_pod_start(start_timer);
        }
        let has_changed = self.update_view(state, &status);
        if state.desired.removed {
            self.sinks
                .cache
                .remove(CACHE_KIND, state.pod().uid().as_str());
            return None;
        }
        if has_changed || !self.is_cached {
            self.update_cache(state, &status);
        }
        self.write_to_api(state, &status, now)
    }

    /// Removes what the agent still keeps about a pod that is gone.
    pub fn forget(&self, uid: &Uid) {
        self.sinks.cache.remove(CACHE_KIND, uid.as_str());
        self.sinks.stats.metrics.remove_pod(uid);
    }

    /// Returns whether the view has changed.
    fn update_view(&self, state: &PodState, status: &Arc<PodStatus>) -> bool {
        let new = PodView {
            pod: state.pod().clone(),
            status: status.clone(),
            sandbox_id: state
                .observed
                .ready_sandbox()
                .map(|sandbox| sandbox.id.clone()),
        };
        self.view.send_if_modified(|view| {
            let is_same = Arc::ptr_eq(&view.pod, &new.pod)
                && Arc::ptr_eq(&view.status, &new.status)
                && view.sandbox_id == new.sandbox_id;
            *view = new;
            !is_same
        })
    }

    fn update_cache(&mut self, state: &PodState, status: &PodStatus) {
        let pod = state.pod();
        if self.sinks.cache.is_on() && state.desired.admitted && !pod.is_static() {
            let with_status = Pod {
                status: Some(status.clone()),
                ..Pod::clone(pod)
            };
            self.sinks
                .cache
                .put(CACHE_KIND, pod.uid().as_str(), &with_status);
            self.is_cached = true;
        }
    }

    fn write_to_api(
        &mut self,
        state: &PodState,
        status: &Arc<PodStatus>,
        now: Instant,
    ) -> Option<Instant> {
        let client = self.sinks.client.as_ref()?;
        // There is nothing to say about a pod that only waits for others to make room.
        let desired = &state.desired;
        if !desired.admitted
            && desired.waiting_for_resources.is_none()
            && state.termination.is_none()
        {
            return None;
        }
        let pod = state.pod().clone();
        let then_delete = should_delete_from_api(state);
        match self
            .manager
            .next_write(status, then_delete, self.sinks.starts.is_active(), now)
        {
            NextWrite::Now(write) => {
                let client = client.clone();
                let inbox = self.inbox.clone();
                tokio::spawn(async move {
                    let result = write.send(&client, &pod).await;
                    let _ = inbox.send(Message::StatusWritten(result));
                });
                None
            }
            NextWrite::Later(time) => Some(time),
            NextWrite::Nothing => None,
        }
    }
}
