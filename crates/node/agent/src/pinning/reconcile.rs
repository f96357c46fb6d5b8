//! Updates the cpusets of running containers whenever they differ from the allocations, like the
//! reconcile loop of kubelet's CPU manager but without its period.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use plimsoll_base::Backoff;
use plimsoll_cri::{RuntimeClient, found};
use plimsoll_node_host::affinity;
use tokio::{net::UnixStream, sync::watch, time::timeout};

use super::{
    manager::ResourceManager,
    state::{Assignment, TrackedContainer},
};
use crate::runtime::RuntimeHealth;

const MAX_CONCURRENT_UPDATES: usize = 4;
/// One container that hangs holds up the next round of updates for this long.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(10);

impl ResourceManager {
    /// Returns once containers can be started, and goes on in the background.
    pub async fn start_reconciling(
        self: &Arc<Self>,
        runtime: RuntimeClient,
        mut health: watch::Receiver<RuntimeHealth>,
    ) {
        if self.settings.pinning.static_cpus {
            self.reset_runtime_affinity().await;
            let manager = self.clone();
            tokio::spawn(async move {
                // The runtime may have restarted.
                while health.changed().await.is_ok() {
                    manager.reset_runtime_affinity().await;
                }
            });
        }
        tokio::spawn(self.clone().reconcile_for_ever(runtime));
    }

    async fn reconcile_for_ever(self: Arc<Self>, runtime: RuntimeClient) {
        let mut changes = self.state.subscribe();
        let mut back_off = Backoff::default();
        loop {
            changes.mark_unchanged();
            let mut updates = Vec::new();
            // This change must not wake the loop itself.
            self.state.send_if_modified(|state| {
                updates = state.begin_updates();
                false
            });
            let results = stream::iter(updates)
                .map(|(container, to)| {
                    self.clone()
                        .update_container(runtime.clone(), container, to)
                })
                .buffer_unordered(MAX_CONCURRENT_UPDATES);
            let succeeded: Vec<bool> = Box::pin(results.collect()).await;
            if succeeded.contains(&false) {
                let _ = timeout(back_off.step(), changes.changed()).await;
            } else {
                back_off.reset();
                let _ = changes.changed().await;
            }
        }
    }

    /// Returns whether the container has the assignment now, or no longer exists.
    async fn update_container(
        self: Arc<Self>,
        runtime: RuntimeClient,
        container: TrackedContainer,
        assignment: Assignment,
    ) -> bool {
        let mut resources = container.update_to(&assignment);
        // A container on the shared CPUs may have a quota that we don't know of, and keeps that.
        if assignment.has_no_quota && !self.is_pinned(&container.uid, &container.name) {
            resources.cpu_quota = 0;
        }
        let id = container.id.as_deref().unwrap_or_default();
        let result = timeout(
            UPDATE_TIMEOUT,
            runtime.update_container_resources(id, resources),
        )
        .await;
        let failed = |cause: &dyn Display| {
            let TrackedContainer { name, uid, .. } = &container;
            let cpus = &assignment.cpus;
            tracing::warn!("can't move container {name} of pod {uid} to the CPUs {cpus}: {cause}");
            false
        };
        match result.map(found) {
            Ok(Ok(Some(()))) => self.update(|state| {
                if let Some(tracked) = state.container_mut(id) {
                    tracked.assignment = assignment;
                    tracked.is_confirmed = true;
                }
            }),
            Ok(Ok(None)) => self.update(|state| state.untrack(|tracked| tracked.has_id(id))),
            Ok(Err(error)) => return failed(&error),
            Err(_) => return failed(&"no answer"),
        }
        true
    }

    /// Lets the runtime's own process run on all CPUs. Since Linux 6.2 a container inherits the
    /// runtime's affinity, unless runc is new enough to reset it. Where systemd starts its services
    /// on the reserved CPUs, the containers that share CPUs would otherwise all run there.
    async fn reset_runtime_affinity(&self) {
        let endpoint = &self.settings.container_runtime_endpoint;
        let stream =
            UnixStream::connect(endpoint.strip_prefix("unix://").unwrap_or(endpoint)).await;
        let peer = stream.and_then(|stream| stream.peer_cred()).ok();
        // The peer of a socket that systemd made is systemd itself.
        if let Some(pid) = peer.and_then(|peer| peer.pid()).filter(|pid| *pid > 1)
            && let Err(error) = affinity::set(pid, &self.allocations.borrow().machine.cpus())
        {
            tracing::warn!("containers may inherit the runtime's CPU affinity: {error}");
        }
    }
}
