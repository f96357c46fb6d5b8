//! A pod's volumes. Each pod has a task of its own that sets them up and keeps them current, so
//! none waits for another.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod atomic;
mod empty_dir;
mod host_path;
mod local;
pub mod mounts;
mod ownership;
pub mod persistent;
mod projection;
pub mod provisioned;
pub mod reclaim;
pub mod snapshot;
pub mod sub_path;
mod tree;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_base::Backoff;
use plimsoll_model::{Quantity, items, requests::pod_limits};
use tokio::{sync::watch, time::Instant};

use self::{persistent::Problem, projection::Sources};
use crate::{context::Scope, files, manifest::Manifest, task::until};

/// kubelet's folder names for the kinds that we have.
pub const KINDS: [&str; 6] = [
    "kubernetes.io~empty-dir",
    "kubernetes.io~configmap",
    "kubernetes.io~secret",
    "kubernetes.io~downward-api",
    "kubernetes.io~projected",
    local::KIND,
];
/// Tokens are due by the wall clock, which may jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub enum Readiness {
    /// Only tokens are missing, and the API server can issue those while the sandbox starts. Other
    /// volumes come first, since some network plugins put their sockets in them.
    ForSandbox,
    /// They serve the containers of this version of the pod.
    For(Arc<Pod>),
    /// This field leads to a kind of volume that we lack.
    Never(String),
}

/// Where the volume is on the host. `None` for a claim, and for a kind that we lack.
pub fn path(pod_folder: &Path, volume: &Volume) -> Option<PathBuf> {
    if let Some(host) = &volume.host_path {
        return Some(host.path.clone().into());
    }
    let Volume {
        empty_dir,
        config_map,
        secret,
        downward_api,
        projected,
        ..
    } = volume;
    let is = [
        empty_dir.is_some(),
        config_map.is_some(),
        secret.is_some(),
        downward_api.is_some(),
        projected.is_some(),
    ];
    let (kind, _) = KINDS.into_iter().zip(is).find(|(_, is)| *is)?;
    Some(pod_folder.join("volumes").join(kind).join(&volume.name))
}

/// Whether the agent writes the volume's content, which containers then can't change.
pub fn is_projection(volume: &Volume) -> bool {
    volume.host_path.is_none() && volume.empty_dir.is_none() && !persistent::is_claim(volume)
}

/// Sets up the volumes that the pod's containers mount, tells `ready` how far that has come, and
/// follows their sources until `pods` closes.
pub async fn keep(
    mut scope: Scope,
    mut pods: watch::Receiver<Arc<Pod>>,
    ready: impl Fn(Readiness),
) {
    let mut sources = Sources::new(scope.clone());
    let mut pauses = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
    let mut usable = HashSet::new();
    loop {
        scope.pod = pods.borrow_and_update().clone();
        sources.begin(&scope.pod);
        let (mut complete, mut failed) = (true, false);
        let mut volumes = mounted(&scope.pod);
        volumes.sort_by_key(|volume| has_token(volume));
        for volume in volumes {
            if complete && has_token(volume) && !usable.contains(&volume.name) {
                ready(Readiness::ForSandbox);
            }
            let was_usable = usable.contains(&volume.name);
            if was_usable && !is_projection(volume) {
                continue;
            }
            if persistent::is_claim(volume) {
                match Box::pin(persistent::set_up(&scope, volume)).await {
                    Ok(()) => drop(usable.insert(volume.name.clone())),
                    Err(Problem::Failed(message)) => {
                        scope.warn("FailedMount", message);
                        (complete, failed) = (false, true);
                    }
                    Err(Problem::Lacking(what)) => {
                        let index = items(&scope.pod.spec().volumes)
                            .iter()
                            .take_while(|one| *one != volume)
                            .count();
                        let field = if volume.ephemeral.is_some() {
                            "ephemeral"
                        } else {
                            "persistentVolumeClaim"
                        };
                        return ready(Readiness::Never(format!(
                            "spec.volumes[{index}].{field} ({what})"
                        )));
                    }
                }
                continue;
            }
            let Some(folder) = path(&scope.context.paths.pod(&scope.pod.uid()), volume) else {
                continue;
            };
            if let Err(cause) = Box::pin(set_up(&scope, volume, &folder, &mut sources)).await {
                scope.warn(
                    "FailedMount",
                    format!(
                        "MountVolume.SetUp failed for volume {:?} : {cause}",
                        volume.name
                    ),
                );
                failed = true;
                // The last good content still serves, also after a restart of the agent.
                if !(is_projection(volume) && atomic::is_written(&folder)) {
                    complete = false;
                    continue;
                }
            }
            if !was_usable {
                usable.insert(volume.name.clone());
            }
        }
        if complete {
            ready(Readiness::For(scope.pod.clone()));
        }
        let renewal = sources.renewal().map(|due| {
            Timestamp::now()
                .duration_until(due)
                .try_into()
                .unwrap_or_default()
        });
        let pause = if failed || renewal == Some(Duration::ZERO) {
            Some(pauses.step())
        } else {
            pauses.reset();
            renewal.map(|left: Duration| left.min(LONGEST_SLEEP))
        };
        tokio::select! {
            open = pods.changed() => if open.is_err() { return },
            () = sources.changed() => {}
            () = until(pause.and_then(|pause| Instant::now().checked_add(pause))) => {}
        }
    }
}

fn has_token(volume: &Volume) -> bool {
    let mut sources = volume
        .projected
        .iter()
        .flat_map(|projected| items(&projected.sources));
    sources.any(|source| source.service_account_token.is_some())
}

fn mounted(pod: &Pod) -> Vec<&Volume> {
    let mut names = HashSet::new();
    for member in pod.members() {
        names.extend(
            items(&member.container.volume_mounts)
                .iter()
                .map(|mount| mount.name.clone()),
        );
    }
    items(&pod.spec().volumes)
        .iter()
        .filter(|volume| names.contains(&volume.name))
        .collect()
}

async fn set_up(
    scope: &Scope,
    volume: &Volume,
    folder: &Path,
    sources: &mut Sources,
) -> Result<(), String> {
    let spec = scope.pod.spec();
    let group = spec
        .security_context
        .as_ref()
        .and_then(|security| security.fs_group)
        .map(|group| group as u32);
    // A volume in memory can't be larger than its pod or the node may use.
    let room = Some(pod_limits(spec).memory).filter(|limit| *limit > 0);
    let room = room
        .unwrap_or(i64::MAX)
        .min(scope.context.facts.borrow().allocatable.memory);
    let folder = folder.to_owned();
    let done = if let Some(host) = &volume.host_path {
        let kind = host.type_.clone().unwrap_or_default();
        files::blocking(move || host_path::check(&folder, &kind)).await
    } else if let Some(size) = volume
        .empty_dir
        .as_ref()
        .and_then(|it| it.medium.as_ref()?.strip_prefix("HugePages"))
    {
        let page = empty_dir::page_size(spec, size)?;
        files::blocking(move || empty_dir::make_huge(&folder, page, group)).await
    } else if let Some(empty) = &volume.empty_dir {
        let limit = empty
            .size_limit
            .as_ref()
            .map(|limit| Quantity::of(limit).value())
            .filter(|limit| *limit > 0);
        let size =
            (empty.medium.as_deref() == Some("Memory")).then(|| limit.unwrap_or(room).min(room));
        files::blocking(move || empty_dir::make(&folder, size, group)).await
    } else {
        let payload = sources.render(volume, &folder).await?;
        let size = volume.config_map.is_none().then_some(room);
        let bytes = payload
            .values()
            .fold(0, |sum: usize, file| sum.saturating_add(file.content.len()));
        if size.is_some_and(|size| i64::try_from(bytes).unwrap_or(i64::MAX) > size) {
            return Err(format!(
                "its {bytes} bytes are more than the {room} of memory that the pod may use"
            ));
        }
        files::blocking(move || {
            empty_dir::make(&folder, size, group)?;
            atomic::write(&folder, &payload, group)
        })
        .await
    };
    done.map_err(|error| error.to_string())
}
