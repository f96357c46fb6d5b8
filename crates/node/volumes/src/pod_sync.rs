//! The loop that sets up one pod's volumes, and keeps its projections current.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_base::{Backoff, task::until};
use plimsoll_model::items;
use plimsoll_node_pod::{PodEvents, PodExt};
use tokio::{sync::watch, time::Instant};

use crate::{
    claims::UnsupportedVolume,
    fs::atomic_writer,
    kind::{is_projection, projected_sources, volumes_in_use},
    layout::inline_volume_path,
    manager::{MountError, VolumeManager},
    plugins::projection,
    pod_sources::PodSources,
};

/// Tokens expire by the wall clock, which may jump during a sleep. This bounds how late that can
/// make a refresh.
const MAX_SLEEP: Duration = Duration::from_secs(600);

/// How far the set-up of a pod's volumes has come.
pub enum PodVolumeStatus {
    /// Only service account tokens are missing, and the API server can issue those while the
    /// sandbox starts. The other volumes must come first, since some network plugins put their
    /// sockets in them.
    ReadyForSandbox,
    /// The containers of this version of the pod can start.
    Ready(Arc<Pod>),
    /// This field of the pod leads to a kind of volume that has no plugin, so the pod can never
    /// start.
    Unsupported(String),
}

impl VolumeManager {
    /// Sets up the volumes that a pod's containers mount, and calls `on_status` as that proceeds.
    ///
    /// It then rewrites the pod's projections whenever the pod, an object or a token changes. A
    /// volume that fails gets a `FailedMount` event, and is tried again. This returns when the
    /// sender of `pods` is dropped, or after [`PodVolumeStatus::Unsupported`].
    pub async fn sync_pod(
        &self,
        mut pods: watch::Receiver<Arc<Pod>>,
        on_status: impl Fn(PodVolumeStatus),
    ) {
        let mut sync = PodSync {
            manager: self,
            sources: PodSources::new(&self.host),
            ready: HashSet::new(),
        };
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            let pod = pods.borrow_and_update().clone();
            let outcome = sync.set_up_all(&pod, &on_status).await;
            drop(pod);
            let next_refresh = sync.sources.tokens.next_refresh().map(time_until);
            let delay = match outcome {
                Outcome::Unsupported => return,
                // A token is still due after a pass only if its refresh failed.
                Outcome::Succeeded if next_refresh != Some(Duration::ZERO) => {
                    backoff.reset();
                    next_refresh.map(|delay| delay.min(MAX_SLEEP))
                }
                Outcome::Succeeded | Outcome::Failed => Some(backoff.step()),
            };
            let wake_at = delay.and_then(|delay| Instant::now().checked_add(delay));
            tokio::select! {
                open = pods.changed() => if open.is_err() { return },
                () = sync.sources.object_changed() => {}
                () = until(wake_at) => {}
            }
        }
    }
}

/// What one pod's loop remembers between passes.
struct PodSync<'a> {
    manager: &'a VolumeManager,
    sources: PodSources,
    /// The names of the volumes that containers can use.
    ready: HashSet<String>,
}

/// The result of one pass over a pod's volumes.
enum Outcome {
    Succeeded,
    /// At least one volume is to be tried again.
    Failed,
    Unsupported,
}

impl PodSync<'_> {
    async fn set_up_all(
        &mut self,
        pod: &Arc<Pod>,
        on_status: &impl Fn(PodVolumeStatus),
    ) -> Outcome {
        let mut volumes = volumes_in_use(pod);
        self.sources.tokens.start_pass();
        // Starting all the watches first lets the objects be fetched in parallel.
        for volume in &volumes {
            projection::watch_objects(pod, volume, &mut self.sources);
        }
        // These go last, so that the sandbox can start while they are set up.
        volumes.sort_by_key(|volume| is_api_access(volume));

        let mut all_ready = true;
        let mut outcome = Outcome::Succeeded;
        for volume in volumes {
            let was_ready = self.ready.contains(&volume.name);
            if was_ready && !is_projection(volume) {
                continue;
            }
            if all_ready && !was_ready && is_api_access(volume) {
                on_status(PodVolumeStatus::ReadyForSandbox);
            }
            // Boxed, so that the task stays small while it is idle.
            let result = Box::pin(self.manager.set_up(pod, volume, &mut self.sources)).await;
            let is_ready = match result {
                Ok(()) => true,
                Err(MountError::Unsupported(cause)) => {
                    let field = unsupported_claim_field(pod, volume, &cause);
                    on_status(PodVolumeStatus::Unsupported(field));
                    return Outcome::Unsupported;
                }
                Err(error) => {
                    let events = PodEvents::new(&self.manager.host.recorder, pod);
                    events.warning("FailedMount", error.to_string());
                    outcome = Outcome::Failed;
                    self.has_earlier_content(pod, volume)
                }
            };
            if !is_ready {
                all_ready = false;
            } else if !was_ready {
                self.ready.insert(volume.name.clone());
            }
        }
        if all_ready {
            on_status(PodVolumeStatus::Ready(pod.clone()));
        }
        outcome
    }

    /// Whether `volume` is a projection that was once written, perhaps before the agent restarted.
    /// Containers keep using that content while an update fails.
    fn has_earlier_content(&self, pod: &Pod, volume: &Volume) -> bool {
        let pod_dir = self.manager.host.paths.pod_dir(&pod.uid());
        let path = inline_volume_path(&pod_dir, volume);
        is_projection(volume) && path.is_some_and(|path| atomic_writer::is_written(&path))
    }
}

/// Whether the volume has a token, and needs no object of the user's. While such an object is
/// missing, the pod must have no sandbox, which would hold an address and host ports.
fn is_api_access(volume: &Volume) -> bool {
    let sources = projected_sources(volume);
    sources
        .iter()
        .any(|source| source.service_account_token.is_some())
        && sources.iter().all(|source| {
            source.secret.is_none()
                && source.cluster_trust_bundle.is_none()
                && source.pod_certificate.is_none()
                && source
                    .config_map
                    .iter()
                    .all(|map| map.name == "kube-root-ca.crt")
        })
}

fn time_until(time: Timestamp) -> Duration {
    let remaining = Timestamp::now().duration_until(time);
    remaining.try_into().unwrap_or(Duration::ZERO)
}

/// Names the field of the pod that holds the claim, for the pod's status.
fn unsupported_claim_field(pod: &Pod, volume: &Volume, cause: &UnsupportedVolume) -> String {
    let mut volumes = items(&pod.spec().volumes).iter();
    let index = volumes.position(|other| other == volume).unwrap_or(0);
    let field = if volume.ephemeral.is_some() {
        "ephemeral"
    } else {
        "persistentVolumeClaim"
    };
    format!("spec.volumes[{index}].{field} ({cause})")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_sandbox_waits_for_a_token_beside_a_users_object() {
        let beside_token = |source| {
            let sources = json!([{"serviceAccountToken": {"path": "token"}}, source]);
            is_api_access(
                &from_value(json!({"name": "v", "projected": {"sources": sources}})).unwrap(),
            )
        };
        assert!(beside_token(
            json!({"configMap": {"name": "kube-root-ca.crt"}})
        ));
        assert!(!beside_token(json!({"configMap": {"name": "mine"}})));
        assert!(!beside_token(json!({"secret": {"name": "mine"}})));
        assert!(!beside_token(json!({"clusterTrustBundle": {"name": "a"}})));
        assert!(!beside_token(json!({"podCertificate": {"keyPath": "a"}})));
    }
}
