//! The part of the agent that others ask for exclusive CPUs, NUMA memory and devices.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::Uid;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::affinity;
use plimsoll_node_plugins::DeviceManager;
use plimsoll_node_pod::{Paths, PodExt};
use plimsoll_topology::{AllocationError, ExclusiveRequest, NodeAllocations};
use tokio::sync::watch;

use super::state::{Assignment, PinningState, TrackedContainer};
use crate::{runtime::processes, spec::resources};

/// Allocates the node's exclusive resources to pods, and keeps their containers on them.
pub struct ResourceManager {
    pub(super) state: watch::Sender<PinningState>,
    /// A copy of the state's allocations, for those who needn't wake for each container's start.
    pub(super) allocations: watch::Sender<NodeAllocations>,
    pub(super) plugins: DeviceManager,
    pub(super) settings: Arc<NodeSettings>,
    pub(super) paths: Paths,
}

/// A container that has been started, as its pod's worker has observed it.
pub struct ObservedContainer<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub is_running: bool,
}

impl ResourceManager {
    pub fn new(allocations: NodeAllocations, settings: Arc<NodeSettings>, paths: Paths) -> Self {
        Self {
            state: watch::Sender::new(PinningState::new(allocations.clone())),
            allocations: watch::Sender::new(allocations),
            plugins: DeviceManager::default(),
            settings,
            paths,
        }
    }

    pub fn watch_allocations(&self) -> watch::Receiver<NodeAllocations> {
        self.allocations.subscribe()
    }

    /// Changes the state, brings the allocations up to date, and wakes all who watch either.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut PinningState) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| {
            result = Some(change(state));
            state.reallocate();
            if *self.allocations.borrow() != state.allocations {
                self.allocations.send_replace(state.allocations.clone());
            }
        });
        result.expect("send_modify calls its closure")
    }

    /// Allocates all that a new pod needs, or nothing.
    pub fn admit(&self, pod: &Pod) -> Result<(), AllocationError> {
        self.update(|state| state.admit(&pod.uid(), pod.full_name(), requests(pod)))
    }

    /// Returns what [`Self::admit`] would, and changes nothing.
    pub fn dry_run_admit(&self, pod: &Pod) -> Result<(), AllocationError> {
        let mut copy = self.allocations.borrow().clone();
        copy.admit(&pod.uid(), &pod.full_name(), &requests(pod))
    }

    /// Takes in a pod that an earlier agent admitted. It counts only from the next
    /// [`Self::reallocate`], so that in a batch of such pods none takes what another has.
    pub fn adopt(&self, pod: &Pod) {
        self.state.send_if_modified(|state| {
            state.adopt(&pod.uid(), pod.full_name(), requests(pod));
            false
        });
    }

    /// Brings the allocations up to date with the adopted pods.
    pub fn reallocate(&self) {
        self.update(|_| ());
    }

    pub fn release(&self, uid: &Uid) {
        self.update(|state| state.release(uid));
    }

    /// Whether a resize would change the pod's exclusive resources, which can't be done in place.
    pub fn resize_changes_allocation(&self, old: &Pod, new: &Pod) -> bool {
        let allocations = self.allocations.borrow();
        let managed = |pod| -> Vec<_> {
            requests(pod)
                .into_iter()
                .map(|request| (allocations.managed_amounts(&request), request.container))
                .filter(|(amounts, _)| !amounts.is_empty())
                .collect()
        };
        managed(old) != managed(new)
    }

    /// Whether any of the pod's containers is to have exclusive CPUs, now or once they are free.
    pub fn has_exclusive_cpus(&self, uid: &Uid) -> bool {
        self.state.borrow().has_exclusive_cpus(uid)
    }

    /// Whether this container has exclusive CPUs at present.
    pub fn is_pinned(&self, uid: &Uid, container: &str) -> bool {
        let allocations = self.allocations.borrow();
        allocations
            .container(uid, container)
            .is_some_and(|allocation| allocation.has("cpu"))
    }

    /// Keeps a sandbox's pause process on the reserved CPUs. CRI has no call for that.
    pub fn confine_pause_process(&self, sandbox_id: &str, pid: i32) {
        let policy = &self.allocations.borrow().policy;
        if policy.static_cpus
            && processes::is_pause_process(sandbox_id, pid)
            && let Err(error) = affinity::set(pid, &policy.reserved_cpus)
        {
            tracing::warn!("a pause process stays free to run on pinned CPUs: {error}");
        }
    }

    /// Takes in which of a pod's containers run, and which have ended.
    pub fn observe<'a>(&self, pod: &Pod, containers: impl Iterator<Item = ObservedContainer<'a>>) {
        let uid = pod.uid();
        if !self.state.borrow().should_track(&uid) && self.state.borrow().containers.is_empty() {
            return;
        }
        self.update(|state| {
            for ObservedContainer {
                id,
                name,
                is_running,
            } in containers
            {
                if !is_running {
                    state.untrack(|tracked| tracked.has_id(id));
                    continue;
                }
                let shared_quota = pod.container(name).map_or(0, |own| {
                    resources::quota_of(pod, &own.container, &self.settings)
                });
                if let Some(tracked) = state.container_mut(id) {
                    tracked.shared_quota = shared_quota;
                } else if state.should_track(&uid) && !state.is_starting(&uid, name) {
                    // Someone else started it, so it may be anywhere, and may have no quota.
                    state.track_found(TrackedContainer {
                        uid: uid.clone(),
                        name: name.into(),
                        id: Some(id.into()),
                        assignment: Assignment {
                            has_no_quota: true,
                            ..Assignment::default()
                        },
                        is_confirmed: false,
                        shared_quota,
                    });
                }
            }
        });
    }
}

fn requests(pod: &Pod) -> Vec<ExclusiveRequest> {
    ExclusiveRequest::for_pod(pod.spec())
}
