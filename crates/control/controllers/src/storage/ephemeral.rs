//! Creates the claim for each of a pod's generic ephemeral volumes. The pod owns the claim, so the
//! claim goes with the pod.

use std::rc::Rc;

use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PODS};
use crate::cache::{Key, Object};
use crate::engine::{Context, Event};
use crate::error::{Error, Result};
use crate::views::ObjectMeta;
use crate::views::persistent_volume_claim::NewClaim;
use crate::views::pod_volumes::{PodVolumes, ephemeral_claim_name};

#[derive(Debug, thiserror::Error)]
#[error("PVC {claim} was not created for pod {pod} (pod is not owner)")]
struct NotOwner {
    claim: Key,
    pod: Key,
}

pub fn start(cx: &Rc<Context>) {
    cx.on_change(PODS, |cx, change| {
        if !change.object.pod().ephemeral_volumes.is_empty() {
            cx.enqueue(change.object.key.clone());
        }
    });
    cx.on_change(PERSISTENT_VOLUME_CLAIMS, |cx, change| {
        for owner in change.versions().filter_map(|claim| claim.controller()) {
            if owner.kind == PODS.kind {
                cx.enqueue(change.object.key.with_name(&owner.name));
            }
        }
        if change.new.is_none() {
            for pod in pods_that_may_need(change.object.name()) {
                cx.enqueue(change.object.key.with_name(pod));
            }
        }
    });
    cx.run(PODS, reconcile);
}

/// The names of the pods that may be waiting for a claim's name to come free.
fn pods_that_may_need(claim: &str) -> impl Iterator<Item = &str> {
    let hyphens = claim.match_indices('-');
    hyphens.map(|(position, _)| claim.split_at(position).0)
}

async fn reconcile(cx: &Context, pod: &Rc<Object>) -> Result {
    // The cache doesn't keep a pod's claim templates, so they are fetched when the first is needed.
    let mut live = None;
    for volume in &pod.pod().ephemeral_volumes {
        if let Err(error) = reconcile_volume(cx, pod, volume, &mut live).await {
            let message = format!("ephemeral volume {volume}: {error}");
            cx.record(pod, Event::warning("FailedBinding", message));
            return Err(error);
        }
    }
    Ok(())
}

async fn reconcile_volume(
    cx: &Context,
    pod: &Object,
    volume: &str,
    live: &mut Option<PodVolumes>,
) -> Result {
    let key = pod.key.with_name(&ephemeral_claim_name(pod.name(), volume));
    let existing = cx.cache.get(PERSISTENT_VOLUME_CLAIMS, &key);
    loop {
        match plan(pod, volume, existing.as_deref(), live.as_ref()) {
            Plan::Nothing => return Ok(()),
            Plan::FetchPod => *live = Some(cx.get(&PODS.path(&pod.key)).await?),
            Plan::Create(claim) => {
                cx.create_dependent(pod, PERSISTENT_VOLUME_CLAIMS, &claim)
                    .await?;
                return Ok(());
            }
            Plan::Conflict => {
                let pod = pod.key.clone();
                return Err(Error::controller(NotOwner { claim: key, pod }));
            }
        }
    }
}

#[derive(Debug, PartialEq)]
enum Plan {
    Nothing,
    /// Fetch the pod from the API server, and plan again.
    FetchPod,
    Create(Box<NewClaim>),
    /// A claim that isn't the pod's has the name. The pod must not get its data.
    Conflict,
}

/// `existing` is the claim that has the name of this volume's claim.
fn plan(pod: &Object, volume: &str, existing: Option<&Object>, live: Option<&PodVolumes>) -> Plan {
    let live = match (existing, live) {
        _ if pod.is_being_deleted() => return Plan::Nothing,
        (Some(claim), _) if claim.is_controlled_by(pod) => return Plan::Nothing,
        (Some(_), _) => return Plan::Conflict,
        (None, None) => return Plan::FetchPod,
        // Another pod has taken this one's name.
        (None, Some(live)) if live.metadata.uid != pod.uid.as_str() => return Plan::Nothing,
        (None, Some(live)) => live,
    };
    let source = live.spec.volumes.iter().find(|it| it.name == volume);
    let Some(source) = source.and_then(|volume| volume.ephemeral.as_ref()) else {
        return Plan::Nothing;
    };
    let template = &source.volume_claim_template;
    Plan::Create(Box::new(NewClaim {
        metadata: ObjectMeta {
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            owner_references: vec![pod.controller_reference()],
            ..ObjectMeta::named(ephemeral_claim_name(pod.name(), volume))
        },
        spec: template.spec.clone(),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::storage::fixtures::claim;
    use crate::testing::{self, NOW};

    #[test]
    fn a_pod_is_found_by_the_name_of_its_claim() {
        let claim = ephemeral_claim_name("web-0", "scratch-space");
        let pods = Vec::from_iter(pods_that_may_need(&claim));
        assert_eq!(pods, ["web", "web-0", "web-0-scratch"]);
    }

    #[test]
    fn a_live_pod_gets_a_claim_from_its_template_unless_the_name_is_taken() {
        let spec = json!({"future": 1});
        let live = |uid| -> PodVolumes {
            let source = json!({"volumeClaimTemplate": {"spec": spec}});
            let volumes = json!([{"name": "v", "ephemeral": source}]);
            testing::view(&json!({"metadata": {"uid": uid}, "spec": {"volumes": volumes}}))
        };
        // Each case: when the pod was deleted, the existing claim's owner, and the live pod's UID.
        for (deleted, owner, live_uid, expected) in [
            (None, None, None, "FetchPod"),
            (None, None, Some("u"), "create p-v"),
            (None, None, Some("later"), "Nothing"),
            (None, Some("u"), None, "Nothing"),
            (None, Some("other"), None, "Conflict"),
            (Some(NOW), None, None, "Nothing"),
        ] {
            let metadata = json!({"name": "p", "uid": "u", "deletionTimestamp": deleted});
            let pod = testing::object(PODS, &json!({"metadata": metadata}));
            let owned_by = |uid| json!({"ownerReferences": [{"uid": uid, "controller": true}]});
            let existing = owner.map(|uid| claim(json!({"metadata": owned_by(uid)})).object);
            let planned = match plan(&pod, "v", existing.as_deref(), live_uid.map(live).as_ref()) {
                Plan::Create(claim) => {
                    assert_eq!(json!(claim.spec), spec);
                    format!("create {}", claim.metadata.name)
                }
                other => format!("{other:?}"),
            };
            assert_eq!(planned, expected);
        }
    }
}
