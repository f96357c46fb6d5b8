//! The agent as eviction sees it: its pods, how to end one, and what can be cleared from the disk.

use std::{fs, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::events::Severity;
use plimsoll_cri::v1::{Container, ContainerFilter, ContainerState, Id, ListContainersRequest, StatusRequest};
use plimsoll_model::items;
use plimsoll_node_eviction::{Eviction, Places, REASON, Tenant};
use plimsoll_node_server::PodView;
use plimsoll_node_stats::Reader;

use crate::{
    context::{Context, Scope},
    files, images,
    manifest::Manifest,
    pod::Verdict,
    roster::Handle,
    runtime::{Error, found, labels},
    volumes,
};

struct Agent {
    context: Arc<Context>,
    roster: Handle,
}

pub fn start(context: &Arc<Context>, roster: Handle, reader: Reader) {
    let (settings, runtime) = (context.settings.clone(), context.runtime.client.clone());
    let agent = Agent { context: context.clone(), roster };
    plimsoll_node_eviction::start(agent, settings, reader, runtime, context.pressure.clone());
}

impl plimsoll_node_eviction::Node for Agent {
    fn tenants(&self) -> Vec<Tenant> {
        let views = self.roster.views().into_iter().map(|view| view.borrow().clone()).filter(|view| !has_ended(view));
        views.map(|view| Tenant { critical: view.pod.is_critical(), pod: view.pod, status: view.status }).collect()
    }

    fn places(&self, pod: &Pod) -> Places {
        let folder = self.context.paths.pod(&pod.uid());
        let volumes = items(&pod.spec().volumes).iter().filter_map(|volume| {
            volume.empty_dir.as_ref().filter(|dir| dir.medium.as_deref().is_none_or(str::is_empty))?;
            Some((volume.name.clone(), volumes::path(&folder, volume)?))
        });
        Places { volumes: volumes.collect(), logs: self.context.paths.logs(pod) }
    }

    async fn evict(&self, pod: &Arc<Pod>, Eviction { message, grace, disruption }: Eviction) {
        let (scope, uid) = (Scope::of(&self.context, pod), pod.uid());
        let Some(mut view) = self.roster.views().into_iter().find(|view| view.borrow().pod.uid() == uid) else {
            return;
        };
        scope.warn(REASON, message.clone());
        self.roster.end(uid, Verdict { reason: REASON.into(), message, grace, disruption });
        let cleared = tokio::spawn(async move {
            // A pod that is deleted meanwhile is cleared away by its worker.
            if view.wait_for(has_ended).await.is_ok() {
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
        let failed = |error: &Error| self.warn("ImageGCFailed", error.to_string());
        images::free(&self.context, bytes).await.inspect_err(failed).unwrap_or_default()
    }

    fn warn(&self, reason: &'static str, message: String) {
        self.context.node_event(Severity::Warning, reason, message);
    }
}

fn has_ended(view: &PodView) -> bool {
    matches!(view.status.phase.as_deref(), Some("Failed" | "Succeeded"))
}

/// Removes a pod's exited containers, with their layers and logs. Its worker remembers how they ended.
async fn remove_dead(scope: &Scope, keep_latest: bool) -> bool {
    let mut any = false;
    let removed = async {
        let label_selector = [(labels::POD_UID.into(), scope.pod.uid().to_string())].into();
        let request = ListContainersRequest { filter: Some(ContainerFilter { label_selector }) };
        let all = scope.call("ListContainers", scope.context.runtime.pods().list_containers(request)).await?.containers;
        let is_replaced = |run: &Container| {
            all.iter().any(|other| {
                name(other) == name(run)
                    && other.created_at > run.created_at
                    && other.state() != ContainerState::ContainerCreated
            })
        };
        let dead = all.iter().filter(|run| run.state() == ContainerState::ContainerExited);
        for run in Vec::from_iter(dead.filter(|run| !keep_latest || is_replaced(run))) {
            remove(scope, run).await?;
            any = true;
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = removed.await {
        scope.warn("FailedCleanUp", format!("can't remove a dead container: {error}"));
    }
    any
}

fn name(run: &Container) -> &str {
    run.metadata.as_ref().map_or("", |metadata| &metadata.name)
}

async fn remove(scope: &Scope, run: &Container) -> Result<(), Error> {
    let (paths, mut runtime) = (&scope.context.paths, scope.context.runtime.pods());
    let request = StatusRequest { id: run.id.clone(), verbose: false };
    let status = found(scope.call("ContainerStatus", runtime.container_status(request)).await)?;
    let log = status.and_then(|answer| answer.status).map(|status| status.log_path);
    let log = log.filter(|log| Path::new(log).starts_with(paths.logs(&scope.pod)));
    let link = paths.log_link(&scope.pod, name(run), &run.id);
    // The logs go first, since the runtime needs some room to record a removal.
    let removed = files::blocking(move || {
        files::absent_ok(fs::remove_file(link))?;
        log.map_or(Ok(()), |log| files::absent_ok(plimsoll_node_logs::remove(Path::new(&log))))
    });
    if let Err(error) = removed.await {
        scope.warn("FailedCleanUp", format!("can't remove a dead container's logs: {error}"));
    }
    found(scope.call("RemoveContainer", runtime.remove_container(Id::of(&run.id))).await).map(drop)
}
