//! Gives the eviction manager in [`plimsoll_node_eviction`] what it needs from the agent: the pods,
//! a way to end one, and ways to free disk space.

use std::{cmp::Reverse, collections::HashSet, fs, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_api::events::Recorder;
use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_cri::{
    Error, found,
    v1::{Container, ContainerState},
};
use plimsoll_model::{PodPhase, items};
use plimsoll_node_eviction::{ActivePod, Eviction, NodeAgent, PodStoragePaths, REASON};
use plimsoll_node_pod::{NodeEvents, Paths, PodEvents, PodExt};
use plimsoll_node_server::{PodProvider, PodView};
use plimsoll_node_volumes::inline_volume_path;

use crate::{
    images::ImageManager,
    pod::{KillRequest, execute::FAILED_CLEAN_UP},
    pod_manager::PodManagerHandle,
    runtime::{InstrumentedRuntime, labels},
};

/// The agent as the eviction manager sees it.
pub struct EvictionAdapter {
    pub pods: PodManagerHandle,
    pub containers: ContainerGarbageCollector,
    pub images: Arc<ImageManager>,
    pub recorder: Recorder,
    pub node_events: NodeEvents,
}

impl NodeAgent for EvictionAdapter {
    fn active_pods(&self) -> Vec<ActivePod> {
        let active = self.pods.pods().into_iter().filter(|view| !has_ended(view));
        active
            .map(|view| ActivePod {
                critical: view.pod.is_critical(),
                pod: view.pod,
                status: view.status,
            })
            .collect()
    }

    fn storage_paths(&self, pod: &Pod) -> PodStoragePaths {
        let paths = &self.containers.paths;
        let folder = paths.pod_dir(&pod.uid());
        let volumes = items(&pod.spec().volumes)
            .iter()
            .filter(|volume| is_ephemeral_storage(volume))
            .filter_map(|volume| Some((volume.name.clone(), inline_volume_path(&folder, volume)?)));
        PodStoragePaths {
            volumes: volumes.collect(),
            logs: paths.pod_log_dir(pod),
        }
    }

    async fn evict(&self, pod: &Arc<Pod>, eviction: Eviction) {
        let Some(mut view) = self.pods.view(&pod.uid()) else {
            return;
        };
        let events = PodEvents::new(&self.recorder, pod);
        events.warning(REASON, eviction.message.clone());
        let request = KillRequest {
            reason: REASON.into(),
            message: eviction.message,
            grace_period: eviction.grace,
            is_disruption: eviction.disruption,
        };
        self.pods.kill(pod.uid(), request);

        // This is a task of its own, so that it completes even if the caller stops waiting.
        let containers = self.containers.clone();
        let cleanup = tokio::spawn(async move {
            // A pod that is deleted meanwhile is removed by its worker. One that finished by itself
            // keeps its logs.
            let was_evicted = view
                .wait_for(has_ended)
                .await
                .is_ok_and(|view| view.status.reason.as_deref() == Some(REASON));
            if was_evicted {
                containers.remove_exited(&events, false).await;
            }
        });
        let _ = cleanup.await;
    }

    async fn remove_dead_containers(&self) -> bool {
        let mut has_removed = false;
        for view in self.pods.views() {
            let view = view.borrow().clone();
            // Only the runtime remembers that a static pod has finished.
            let keep_latest = !has_ended(&view) || view.pod.is_static();
            let events = PodEvents::new(&self.recorder, &view.pod);
            has_removed |= self.containers.remove_exited(&events, keep_latest).await;
        }
        has_removed
    }

    async fn remove_unused_images(&self, bytes: u64) -> bool {
        self.images.free(bytes).await.unwrap_or_else(|error| {
            self.record_warning("ImageGCFailed", error.to_string());
            false
        })
    }

    fn record_warning(&self, reason: &'static str, message: String) {
        self.node_events.warning(reason, message);
    }
}

/// Whether the volume counts toward its pod's ephemeral storage.
fn is_ephemeral_storage(volume: &Volume) -> bool {
    let empty_dir = volume.empty_dir.as_ref();
    let is_on_disk = empty_dir.is_some_and(|dir| dir.medium.as_deref().is_none_or(str::is_empty));
    is_on_disk || volume.config_map.is_some()
}

fn has_ended(view: &PodView) -> bool {
    PodPhase::of(&view.status).is_terminal()
}

/// Frees disk space by removing exited containers, with their layers and logs. Their pods' workers
/// remember how they ended.
#[derive(Clone)]
pub struct ContainerGarbageCollector {
    pub runtime: InstrumentedRuntime,
    pub paths: Paths,
}

impl ContainerGarbageCollector {
    /// Removes the exited containers of the pod that `events` is about. Returns whether any went.
    async fn remove_exited(&self, events: &PodEvents, keep_latest: bool) -> bool {
        let mut has_removed = false;
        let removal = async {
            let selector = [(labels::POD_UID.into(), events.pod().uid().to_string())].into();
            let all = self
                .runtime
                .for_pod(events)
                .list_containers_with(selector)
                .await?;
            for container in removable(&all, keep_latest) {
                self.remove(events, container).await?;
                has_removed = true;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = removal.await {
            events.warning(
                FAILED_CLEAN_UP,
                format!("can't remove a dead container: {error}"),
            );
        }
        has_removed
    }

    async fn remove(&self, events: &PodEvents, container: &Container) -> Result<(), Error> {
        let pod = events.pod();
        let runtime = self.runtime.for_pod(events);
        let status = runtime.container_status(&container.id).await?;
        let log = status.map(|status| PathBuf::from(status.log_path));
        let log = log.filter(|log| log.starts_with(self.paths.pod_log_dir(pod)));
        let link = self.paths.log_link(pod, container.name(), &container.id);
        // The logs go first, since the runtime needs some free space to record a removal.
        let removed = blocking(move || {
            files::absent_ok(fs::remove_file(link))?;
            log.map_or(Ok(()), |log| {
                files::absent_ok(plimsoll_node_logs::remove(&log))
            })
        });
        if let Err(error) = removed.await {
            events.warning(
                FAILED_CLEAN_UP,
                format!("can't remove a dead container's logs: {error}"),
            );
        }
        found(runtime.remove_container(&container.id).await).map(drop)
    }
}

/// With `keep_latest`, each container's last exited run stays, as under kubelet, since
/// `kubectl logs --previous` reads it.
fn removable(all: &[Container], keep_latest: bool) -> Vec<&Container> {
    let mut exited: Vec<_> = all
        .iter()
        .filter(|run| run.state() == ContainerState::ContainerExited)
        .collect();
    if keep_latest {
        exited.sort_by_key(|run| Reverse(run.created_at));
        let mut kept = HashSet::new();
        exited.retain(|run| !kept.insert(run.name()));
    }
    exited
}

#[cfg(test)]
mod tests {
    use plimsoll_cri::v1::ContainerMetadata;

    use super::*;

    fn run(name: &str, created_at: i64, state: ContainerState) -> Container {
        Container {
            metadata: Some(ContainerMetadata {
                name: name.into(),
                ..ContainerMetadata::default()
            }),
            created_at,
            state: state.into(),
            ..Container::default()
        }
    }

    #[test]
    fn a_pod_that_runs_keeps_each_containers_last_exited_run() {
        let all = [
            run("app", 1, ContainerState::ContainerExited),
            run("app", 2, ContainerState::ContainerExited),
            run("app", 3, ContainerState::ContainerRunning),
            run("init", 0, ContainerState::ContainerExited),
        ];
        let removed = |keep_latest| {
            Vec::from_iter(
                removable(&all, keep_latest)
                    .iter()
                    .map(|run| run.created_at),
            )
        };
        assert_eq!(removed(true), [1]);
        assert_eq!(removed(false), [1, 2, 0]);
    }
}
