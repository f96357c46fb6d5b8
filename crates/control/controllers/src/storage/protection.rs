//! Keeps a claim while a pod uses it, and a volume while it is bound.

#![deny(clippy::arithmetic_side_effects)]

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::engine::*;

const OF_VOLUMES: &str = "kubernetes.io/pv-protection";
const OF_CLAIMS: &str = "kubernetes.io/pvc-protection";

async fn add_finalizer(cx: &Context, object: &Object, finalizer: &str) -> Outcome {
    if object.deleted.is_some() || object.has_finalizer(finalizer) {
        return Ok(());
    }
    let mut whole = object.json();
    whole["metadata"]["finalizers"].push(json!(finalizer));
    ignore(404, cx.put(object, "", &whole).await)
}

async fn remove_finalizer(cx: &Context, object: &Object, finalizer: &str) -> Outcome {
    let mut whole = object.json();
    whole["metadata"]["finalizers"].retain(|name| name != finalizer);
    ignore(404, cx.put(object, "", &whole).await)
}

fn is_held_by(object: &Object, finalizer: &str) -> bool {
    object.deleted.is_some() && object.has_finalizer(finalizer)
}

pub fn start_for_volumes(cx: &Rc<Context>) {
    cx.follow(VOLUMES);
    cx.reconcile(VOLUMES, async |cx, volume| {
        if is_held_by(volume, OF_VOLUMES) && volume.json()["status"]["phase"] != "Bound" {
            return remove_finalizer(cx, volume, OF_VOLUMES).await;
        }
        add_finalizer(cx, volume, OF_VOLUMES).await
    });
}

/// A key without a name stands for all the deleted claims of its namespace, so that one list of
/// pods serves them all.
pub fn start_for_claims(cx: &Rc<Context>) {
    cx.on(CLAIMS, |cx, change| match change.new {
        Some(claim) if is_held_by(claim, OF_CLAIMS) => cx.wake(claim.key.beside("")),
        Some(claim) => cx.wake(claim.key.clone()),
        None => {}
    });
    cx.on(PODS, |cx, change| {
        let pod = change.object;
        if change.new.is_none_or(|pod| pod.deletion_grace == Some(0)) {
            let own = pod
                .pod()
                .ephemeral
                .iter()
                .map(|volume| ephemeral_claim(pod.name(), volume));
            let mut claims = own.chain(pod.pod().claims.iter().cloned());
            if claims.any(|name| {
                cx.store
                    .get(CLAIMS, &pod.key.beside(&name))
                    .is_some_and(|it| it.deleted.is_some())
            }) {
                cx.wake(pod.key.beside(""));
            }
        }
    });
    cx.run(async |cx, key| match cx.store.get(CLAIMS, key) {
        Some(claim) => add_finalizer(cx, &claim, OF_CLAIMS).await,
        None if key.name.is_empty() => release_unused(cx, key).await,
        None => Ok(()),
    });
}

pub(super) fn ephemeral_claim(pod: &str, volume: &str) -> String {
    format!("{pod}-{volume}")
}

async fn release_unused(cx: &Context, key: &Key) -> Outcome {
    let namespace = &*key.namespace;
    let deleted = cx
        .store
        .within(CLAIMS, namespace)
        .into_iter()
        .filter(|claim| is_held_by(claim, OF_CLAIMS));
    let mut unused = Unused(
        deleted
            .map(|claim| (claim.key.name.clone(), claim))
            .collect(),
    );
    if !unused.0.is_empty() {
        let pods = cx.store.within(PODS, namespace);
        pods.iter().for_each(|pod| unused.strike_cached(pod));
        cx.rest(key, pods.len());
    }
    // A pod that was just bound may not be in the cache yet.
    if !unused.0.is_empty() {
        let pods: Vec<LivePod> = cx.list(&PODS.collection(namespace)).await?;
        pods.iter().for_each(|pod| unused.strike_live(pod));
        cx.rest(key, pods.len());
    }
    all(unused
        .0
        .values()
        .map(|claim| remove_finalizer(cx, claim, OF_CLAIMS)))
    .await
}

/// Claims, by name, that no pod has been found to use so far. Only a pod with a node uses any.
struct Unused(HashMap<Rc<str>, Rc<Object>>);

impl Unused {
    fn strike_cached(&mut self, object: &Object) {
        let pod = object.pod();
        if !pod.node.is_empty() {
            pod.claims
                .iter()
                .for_each(|name| drop(self.0.remove(name.as_str())));
            for volume in &pod.ephemeral {
                self.strike_ephemeral(
                    object.name(),
                    object.uid.as_str(),
                    object.deletion_grace,
                    volume,
                );
            }
        }
    }

    fn strike_live(&mut self, LivePod { metadata, spec }: &LivePod) {
        for volume in spec.volumes.iter().filter(|_| !spec.node_name.is_empty()) {
            if let Some(used) = &volume.persistent_volume_claim {
                self.0.remove(used.claim_name.as_str());
            } else if volume.ephemeral.is_some() {
                self.strike_ephemeral(
                    &metadata.name,
                    &metadata.uid,
                    metadata.deletion_grace_period_seconds,
                    &volume.name,
                );
            }
        }
    }

    /// A pod that has shut down may be waiting for this very claim, which it owns, to go. Only a
    /// grace period of 0 shows that: a pod that is merely overdue may still be running on a node
    /// that is out of reach.
    fn strike_ephemeral(
        &mut self,
        pod: &str,
        uid: &str,
        deletion_grace: Option<i64>,
        volume: &str,
    ) {
        let name = ephemeral_claim(pod, volume);
        let is_own = self
            .0
            .get(name.as_str())
            .and_then(|claim| claim.controller())
            .is_some_and(|owner| owner.uid == uid);
        if is_own && deletion_grace != Some(0) {
            self.0.remove(name.as_str());
        }
    }
}

#[derive(Deserialize)]
struct LivePod {
    metadata: LiveMetadata,
    spec: LiveSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LiveMetadata {
    name: String,
    uid: String,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LiveSpec {
    node_name: String,
    volumes: Vec<LiveVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LiveVolume {
    name: String,
    persistent_volume_claim: Option<ClaimUse>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimUse {
    claim_name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdue_or_ended_pod_keeps_its_ephemeral_claim_until_it_has_shut_down() {
        let claim = json!({"metadata": {"name": "p-scratch", "ownerReferences": [{"uid": "u", "controller": true}]}});
        for (grace, is_released) in [(30, false), (0, true)] {
            let pod = json!({
                "metadata": {"name": "p", "uid": "u", "deletionTimestamp": stamp(0), "deletionGracePeriodSeconds": grace},
                "spec": {"nodeName": "lost", "volumes": [{"name": "scratch", "ephemeral": {}}]},
                "status": {"phase": "Failed"},
            });
            let unused = || Unused([("p-scratch".into(), Object::fixture(CLAIMS, &claim))].into());
            let (mut by_cache, mut by_list) = (unused(), unused());
            by_cache.strike_cached(&Object::fixture(PODS, &pod));
            by_list.strike_live(&serde_json::from_value(pod).unwrap());
            assert_eq!(
                [by_cache.0.len(), by_list.0.len()],
                [usize::from(is_released); 2]
            );
        }
    }
}
