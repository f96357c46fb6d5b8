//! Which volume a pod's claim is bound to. The Node authoriser lets a node get claims and volumes,
//! but not watch them.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use plimsoll_api::{Client, escape};
use plimsoll_base::Backoff;
use plimsoll_model::{Uid, items};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::objects::PASSING;
use crate::{context::Scope, manifest::Manifest};

/// The name of the claim behind `volume`, if it has one.
pub fn name(pod: &Pod, volume: &Volume) -> Option<String> {
    let named = volume
        .persistent_volume_claim
        .as_ref()
        .map(|source| source.claim_name.clone());
    named.or_else(|| {
        volume
            .ephemeral
            .as_ref()
            .map(|_| format!("{}-{}", pod.name(), volume.name))
    })
}

/// A claim that is being deleted serves only a pod that `has_run`.
pub async fn bound_volume(
    scope: &Scope,
    volume: &Volume,
    has_run: bool,
) -> Result<Box<PersistentVolume>, String> {
    let (pod, name) = (&scope.pod, name(&scope.pod, volume).unwrap_or_default());
    let about = |cause: String| format!("error processing PVC {}/{name}: {cause}", pod.namespace());
    let client = scope
        .context
        .client
        .as_ref()
        .ok_or_else(|| about("the node has no kubeconfig".into()))?;
    let path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        escape(pod.namespace()),
        escape(&name)
    );
    let claim: Box<PersistentVolumeClaim> = get(client, &path).await.map_err(about)?;
    let name = volume_name(
        &claim,
        volume.ephemeral.as_ref().map(|_| pod.uid()),
        has_run,
    );
    let name = name.map_err(|cause| about(cause.into()))?;
    let path = format!("/api/v1/persistentvolumes/{}", escape(name));
    let found: Box<PersistentVolume> = get(client, &path).await.map_err(about)?;
    let holder = found
        .spec
        .as_ref()
        .and_then(|spec| spec.claim_ref.as_ref()?.uid.as_ref());
    if holder != claim.metadata.uid.as_ref() {
        return Err(about(format!("its volume {name:?} is not bound to it")));
    }
    Ok(found)
}

fn volume_name(
    claim: &PersistentVolumeClaim,
    owner: Option<Uid>,
    has_run: bool,
) -> Result<&str, &'static str> {
    let controller = items(&claim.metadata.owner_references)
        .iter()
        .find(|owner| owner.controller == Some(true));
    if owner.is_some_and(|pod| controller.is_none_or(|controller| controller.uid != pod.as_str())) {
        return Err("PVC was not created for the pod (pod is not owner)");
    }
    if claim.metadata.deletion_timestamp.is_some() && !has_run {
        return Err("PVC is being deleted");
    }
    let bound = claim
        .status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let name = claim
        .spec
        .as_ref()
        .and_then(|spec| spec.volume_name.as_deref());
    name.filter(|name| bound && !name.is_empty())
        .ok_or("PVC is not bound")
}

async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, String> {
    let (began, mut pauses) = (
        Instant::now(),
        Backoff::new(Duration::from_millis(10), Duration::from_millis(500)),
    );
    loop {
        match client.get(path).await {
            Err(error) if error.code() == Some(403) && began.elapsed() < PASSING => {
                pauses.wait().await
            }
            answer => return answer.map_err(|error| error.to_string()),
        }
    }
}
