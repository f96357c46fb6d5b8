//! Asks the API server which PersistentVolume a pod's claim is bound to. The Node authorizer lets a
//! node get claims and volumes, but not watch them.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use plimsoll_api::{Client, escape};
use plimsoll_base::Backoff;
use plimsoll_model::items;
use plimsoll_node_objects::AUTHORIZER_LAG;
use plimsoll_node_pod::PodExt;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

/// A claim that the pod can't use, at least for now.
#[derive(Debug, thiserror::Error)]
#[error("error processing PVC {claim}: {cause}")]
pub struct ClaimError {
    /// `namespace/name`.
    claim: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the node has no kubeconfig")]
    NoKubeconfig,
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error("PVC was not created for the pod (pod is not owner)")]
    NotOwned,
    #[error("PVC is being deleted")]
    Terminating,
    #[error("PVC is not bound")]
    NotBound,
    #[error("its volume {0:?} is not bound to it")]
    BoundToAnother(String),
}

/// Returns the name of the claim behind `volume`, if it has one.
pub fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    if let Some(source) = &volume.persistent_volume_claim {
        return Some(source.claim_name.clone());
    }
    let is_ephemeral = volume.ephemeral.is_some();
    is_ephemeral.then(|| format!("{}-{}", pod.name(), volume.name))
}

/// Gets the PersistentVolume behind `volume`, and checks that it and the claim name each other.
///
/// A claim that is being deleted is accepted only if `pod_has_run`, so that such a pod keeps its
/// volume until it ends.
pub async fn get_bound_volume(
    client: Option<&Client>,
    pod: &Pod,
    volume: &Volume,
    pod_has_run: bool,
) -> Result<Box<PersistentVolume>, ClaimError> {
    let name = claim_name(pod, volume).unwrap_or_default();
    let lookup = async {
        let client = client.ok_or(Cause::NoKubeconfig)?;
        let path = format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
            escape(pod.namespace()),
            escape(&name)
        );
        let claim: Box<PersistentVolumeClaim> = get(client, &path).await?;
        // Anyone could have made a claim with the name that an ephemeral volume's claim gets.
        if volume.ephemeral.is_some() && !is_controlled_by(&claim, pod) {
            return Err(Cause::NotOwned);
        }
        if claim.metadata.deletion_timestamp.is_some() && !pod_has_run {
            return Err(Cause::Terminating);
        }
        get_volume_of(client, &claim).await
    };
    lookup.await.map_err(|cause| ClaimError {
        claim: format!("{}/{name}", pod.namespace()),
        cause,
    })
}

fn is_controlled_by(claim: &PersistentVolumeClaim, pod: &Pod) -> bool {
    items(&claim.metadata.owner_references)
        .iter()
        .find(|owner| owner.controller == Some(true))
        .is_some_and(|controller| controller.uid == pod.uid().as_str())
}

async fn get_volume_of(
    client: &Client,
    claim: &PersistentVolumeClaim,
) -> Result<Box<PersistentVolume>, Cause> {
    let name = bound_volume_name(claim).ok_or(Cause::NotBound)?;
    let path = format!("/api/v1/persistentvolumes/{}", escape(name));
    let volume: Box<PersistentVolume> = get(client, &path).await?;
    let spec = volume.spec.as_ref();
    let claim_uid = spec.and_then(|spec| spec.claim_ref.as_ref()?.uid.as_ref());
    if claim_uid != claim.metadata.uid.as_ref() {
        return Err(Cause::BoundToAnother(name.into()));
    }
    Ok(volume)
}

fn bound_volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    let phase = claim.status.as_ref()?.phase.as_deref()?;
    let name = claim.spec.as_ref()?.volume_name.as_deref()?;
    (phase == "Bound" && !name.is_empty()).then_some(name)
}

/// Gets an object, and retries a refusal for as long as the authorizer may be lagging.
async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, plimsoll_api::Error> {
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
    loop {
        match client.get(path).await {
            Err(error) if error.code() == Some(403) && began.elapsed() < AUTHORIZER_LAG => {
                backoff.wait().await
            }
            response => return response,
        }
    }
}
