//! Fixes a container's cpuset, and clears its exclusive CPUs, before the container is created.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_cri::v1::{ContainerConfig, LinuxContainerResources};
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;

use super::{
    error::ResourceError,
    manager::ResourceManager,
    state::{Assignment, TrackedContainer},
};
use crate::spec::resources;

/// After this long the start fails, so that the container's status says what it waits for.
const MAX_WAIT_FOR_CPUS: Duration = Duration::from_secs(15);

/// Makes a container count as running on its cpuset from before it is created. Dropping the
/// reservation without [`Self::mark_started`] gives the cpuset up.
pub struct CpusetReservation {
    manager: Arc<ResourceManager>,
    uid: Uid,
    container: String,
    resources: Option<LinuxContainerResources>,
}

impl ResourceManager {
    /// Reserves the container's cpuset, and waits until no other container can be running on its
    /// exclusive CPUs.
    pub async fn reserve_cpuset(
        self: &Arc<Self>,
        pod: &Pod,
        container: &Container,
    ) -> Result<CpusetReservation, ResourceError> {
        let uid = pod.uid();
        let name = &container.name;
        let mut reservation = CpusetReservation {
            manager: self.clone(),
            uid: uid.clone(),
            container: name.clone(),
            resources: None,
        };
        if !self.state.borrow().should_track(&uid) {
            return Ok(reservation);
        }
        // Its last run has ended, even if that one was removed before anyone saw it end.
        self.update(|state| state.untrack(|tracked| tracked.is(&uid, name)));
        self.state.borrow().check_allocated(&uid, name)?;

        let mut tracked = TrackedContainer {
            uid: uid.clone(),
            name: name.clone(),
            id: None,
            assignment: Assignment::default(),
            is_confirmed: true,
            shared_quota: resources::quota_of(pod, container, &self.settings),
        };
        let assignment = self.state.borrow().desired_assignment(&tracked);
        reservation.resources = Some(tracked.update_to(&assignment));
        tracked.assignment = assignment;
        self.update(|state| state.containers.push(tracked));

        self.wait_for_cpus(&uid, name).await?;
        Ok(reservation)
    }

    async fn wait_for_cpus(&self, uid: &Uid, name: &str) -> Result<(), ResourceError> {
        let mut changes = self.state.subscribe();
        let cleared = changes.wait_for(|state| state.conflicting_container(uid, name).is_none());
        drop(tokio::time::timeout(MAX_WAIT_FOR_CPUS, cleared).await);
        match self.state.borrow().conflicting_container(uid, name) {
            None => Ok(()),
            Some(other) => Err(ResourceError::CpusStillInUse {
                pod: other.uid.clone(),
                container: other.name.clone(),
            }),
        }
    }
}

impl CpusetReservation {
    /// The container's cpuset and quota, or `None` where the node doesn't manage them.
    pub fn resources(&self) -> Option<&LinuxContainerResources> {
        self.resources.as_ref()
    }

    pub fn apply_to(&self, config: &mut ContainerConfig) {
        let configured = config
            .linux
            .as_mut()
            .and_then(|linux| linux.resources.as_mut());
        let Some((reserved, configured)) = self.resources().zip(configured) else {
            return;
        };
        configured.cpuset_cpus.clone_from(&reserved.cpuset_cpus);
        configured.cpuset_mems.clone_from(&reserved.cpuset_mems);
        if reserved.cpu_quota < 0 {
            configured.cpu_quota = reserved.cpu_quota;
        }
    }

    /// Notes that the runtime has been asked to start the container, which may run from now on.
    pub fn mark_started(self, id: &str) {
        if self.resources.is_none() {
            return;
        }
        self.manager.update(|state| {
            for tracked in &mut state.containers {
                if tracked.is_starting(&self.uid, &self.container) {
                    tracked.id = Some(id.into());
                }
            }
        });
    }
}

impl Drop for CpusetReservation {
    fn drop(&mut self) {
        if self.resources.is_some() {
            let is_own =
                |tracked: &TrackedContainer| tracked.is_starting(&self.uid, &self.container);
            self.manager.update(|state| state.untrack(is_own));
        }
    }
}
