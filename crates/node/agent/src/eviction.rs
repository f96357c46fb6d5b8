//! The agent as eviction sees it: its pods, how to end one, and what can be cleared from the disk.

use std::{cmp::Reverse, collections::HashSet, fs, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_api::events::EventType;
use plimsoll_base::files;
use plimsoll_cri::{
    Error, RuntimeClient, found,
    v1::{Container, ContainerState},
};
use plimsoll_model::items;
use plimsoll_node_eviction::{ActivePod, Eviction, PodStoragePaths, REASON};
use plimsoll_node_pod::PodExt;
use plimsoll_node_server::PodView;
use plimsoll_node_stats::StatsReader;
use plimsoll_node_volumes::inline_volume_path;

use crate::{
    context::{Context, Scope},
    pod::Verdict,
    roster::Handle,
    runtime::labels,
};

struct Agent {
    context: Arc<Context>,
    roster: Handle,
}

pub fn start(context: &Arc<Context>, roster: Handle, reader: StatsReader, runtime: RuntimeClient) {
    let settings = context.settings.clone();
    let agent = Agent {
        context: context.clone(),
        roster,
    };
    plimsoll_node_eviction::start(agent, settings, reader, runtime, context.pressure.clone());
}

impl plimsoll_node_eviction::NodeAgent for Agent {
    fn active_pods(&self) -> Vec<ActivePod> {
        let views = self
            .roster
            .views()
            .into_iter()
            .map(|view| view.borrow().clone())
            .filter(|view| !has_ended(view));
        views
            .map(|view| ActivePod {
                critical: view.pod.is_critical(),
                pod: view.pod,
                status: view.status,
            })
            .collect()
    }

    fn storage_paths(&self, pod: &Pod) -> PodStoragePaths {
        let folder = self.context.paths.pod_dir(&pod.uid());
        let volumes = items(&pod.spec().volumes).iter().filter_map(|volume| {
            let path =
                inline_volume_path(&folder, volume).filter(|_| is_ephemeral_storage(volume))?;
            Some((volume.name.clone(), path))
        });
        PodStoragePaths {
            volumes: volumes.collect(),
            logs: self.context.paths.pod_log_dir(pod),
        }
    }

    async fn evict(
        &self,
        pod: &Arc<Pod>,
        Eviction {
            message,
            grace,
            disruption,
        }: Eviction,
    ) {
        let (scope, uid) = (Scope::of(&self.context, pod), pod.uid());
        let Some(mut view) = self
            .roster
            .views()
            .into_iter()
            .find(|view| view.borrow().pod.uid() == uid)
        else {
            return;
        };
        scope.warn(REASON, message.clone());
        self.roster.end(
            uid,
            Verdict {
                reason: REASON.into(),
                message,
                grace,
                disruption,
            },
        );
        let cleared = tokio::spawn(async move {
            // A pod that is deleted meanwhile is cleared away by its worker. One that finished by
            // itself keeps its logs.
            if view
                .wait_for(has_ended)
                .await
                .is_ok_and(|view| view.status.reason.as_deref() == Some(REASON))
            {
                remove_dead(&scope, false).await;
            }
        });
        drop(cleared.await);
    }

    async fn remove_dead_containers(&self) -> bool {
        let mut any = false;
        for view in self.roster.views() {
            let view = view.borrow().clone();
            // Only the runtime remembers that a static pod has finished.
            let keep_latest = !has_ended(&view) || view.pod.is_static();
            any |= remove_dead(&Scope::of(&self.context, &view.pod), keep_latest).await;
        }
        any
    }

    async fn remove_unused_images(&self, bytes: u64) -> bool {
        let failed = |error: &Error| self.record_warning("ImageGCFailed", error.to_string());
        self.context
            .images
            .free(bytes)
            .await
            .inspect_err(failed)
            .unwrap_or_default()
    }

    fn record_warning(&self, reason: &'static str, message: String) {
        self.context.node_event(EventType::Warning, reason, message);
    }
}

fn is_ephemeral_storage(volume: &Volume) -> bool {
    let is_on_disk = volume
        .empty_dir
        .as_ref()
        .is_some_and(|dir| dir.medium.as_deref().is_none_or(str::is_empty));
    is_on_disk || volume.config_map.is_some()
}

fn has_ended(view: &PodView) -> bool {
    matches!(view.status.phase.as_deref(), Some("Failed" | "Succeeded"))
}

/// Removes a pod's exited containers, with their layers and logs. Its worker remembers how they
/// ended.
async fn remove_dead(scope: &Scope, keep_latest: bool) -> bool {
    let mut any = false;
    let removed = async {
        let label_selector = [(labels::POD_UID.into(), scope.pod.uid().to_string())].into();
        let all = scope.runtime().list_containers_with(label_selector).await?;
        for run in removable(&all, keep_latest) {
            remove(scope, run).await?;
            any = true;
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = removed.await {
        scope.warn(
            "FailedCleanUp",
            format!("can't remove a dead container: {error}"),
        );
    }
    any
}

/// With `keep_latest`, each container's last exited run stays, as under kubelet: `kubectl logs
/// --previous` reads it.
fn removable(all: &[Container], keep_latest: bool) -> Vec<&Container> {
    let mut exited: Vec<_> = all
        .iter()
        .filter(|run| run.state() == ContainerState::ContainerExited)
        .collect();
    if keep_latest {
        exited.sort_by_key(|run| Reverse(run.created_at));
        let mut kept = HashSet::new();
        exited.retain(|run| !kept.insert(name(run)));
    }
    exited
}

fn name(run: &Container) -> &str {
    run.metadata.as_ref().map_or("", |metadata| &metadata.name)
}

async fn remove(scope: &Scope, run: &Container) -> Result<(), Error> {
    let paths = &scope.context.paths;
    let runtime = scope.runtime();
    let log = runtime
        .container_status(&run.id)
        .await?
        .map(|status| status.log_path);
    let log = log.filter(|log| Path::new(log).starts_with(paths.pod_log_dir(&scope.pod)));
    let link = paths.log_link(&scope.pod, name(run), &run.id);
    // The logs go first, since the runtime needs some room to record a removal.
    let removed = files::blocking(move || {
        files::absent_ok(fs::remove_file(link))?;
        log.map_or(Ok(()), |log| {
            files::absent_ok(plimsoll_node_logs::remove(Path::new(&log)))
        })
    });
    if let Err(error) = removed.await {
        scope.warn(
            "FailedCleanUp",
            format!("can't remove a dead container's logs: {error}"),
        );
    }
    found(runtime.remove_container(&run.id).await).map(drop)
}

#[cfg(test)]
mod tests {
    use plimsoll_cri::v1::ContainerMetadata;

    use super::*;

    #[test]
    fn a_pod_that_runs_keeps_each_containers_last_exited_run() {
        use ContainerState::{ContainerExited, ContainerRunning};
        let runs = [
            ("app", 1, ContainerExited),
            ("app", 2, ContainerExited),
            ("app", 3, ContainerRunning),
        ];
        let all = Vec::from_iter(runs.into_iter().chain([("init", 0, ContainerExited)]).map(
            |(name, time, state)| {
                let metadata = Some(ContainerMetadata {
                    name: name.into(),
                    ..ContainerMetadata::default()
                });
                Container {
                    metadata,
                    created_at: time,
                    state: state.into(),
                    ..Container::default()
                }
            },
        ));
        let removed = |keep_latest| {
            Vec::from_iter(
                removable(&all, keep_latest)
                    .iter()
                    .map(|run| run.created_at),
            )
        };
        assert_eq!((removed(true), removed(false)), (vec![1], vec![1, 2, 0]));
    }
}
