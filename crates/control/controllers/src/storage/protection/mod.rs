//! The two protection controllers. With a finalizer each, they keep a deleted claim while a pod
//! uses it, and a deleted volume while it is bound.

mod plan;

use std::rc::Rc;

use self::plan::{CLAIM_FINALIZER, UnusedClaims, is_held_by};
use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS};
use crate::cache::{Change, Key, Typed, Update};
use crate::engine::{Context, concurrently};
use crate::error::{Result, ignore_not_found};
use crate::views::Kind;
use crate::views::pod_volumes::{PodVolumes, ephemeral_claim_name};

pub fn start_for_volumes(cx: &Rc<Context>) {
    cx.enqueue_on_change(PERSISTENT_VOLUMES);
    cx.run(PERSISTENT_VOLUMES, async |cx, volume| {
        write(cx, plan::plan_volume(volume)?).await
    });
}

/// A key without a name stands for all the deleted claims of its namespace, so that one list of
/// pods serves them all.
pub fn start_for_claims(cx: &Rc<Context>) {
    cx.on_change(PERSISTENT_VOLUME_CLAIMS, |cx, change| match change.new {
        Some(claim) if is_held_by(claim, CLAIM_FINALIZER) => cx.enqueue(claim.key.with_name("")),
        Some(claim) => cx.enqueue(claim.key.clone()),
        None => {}
    });
    cx.on_change(PODS, on_pod_change);
    cx.run_keys(
        async |cx, key| match cx.cache.get(PERSISTENT_VOLUME_CLAIMS, key) {
            Some(claim) => write(cx, plan::protect_claim(&claim)?).await,
            None if key.name.is_empty() => release_unused_claims(cx, key).await,
            None => Ok(()),
        },
    );
}

/// Enqueues the namespace when a pod that used a deleted claim is gone or has shut down.
fn on_pod_change(cx: &Context, change: &Change) {
    if change
        .new
        .is_some_and(|pod| pod.deletion_grace_period_seconds != Some(0))
    {
        return;
    }
    let pod = change.object;
    let is_deleted = |name: &str| {
        let claim = cx
            .cache
            .get(PERSISTENT_VOLUME_CLAIMS, &pod.key.with_name(name));
        claim.is_some_and(|claim| claim.is_being_deleted())
    };
    let mut ephemeral = pod.pod().ephemeral_volumes.iter();
    if ephemeral.any(|volume| is_deleted(&ephemeral_claim_name(pod.name(), volume)))
        || pod.pod().claim_names.iter().any(|name| is_deleted(name))
    {
        cx.enqueue(pod.key.with_name(""));
    }
}

async fn release_unused_claims(cx: &Context, key: &Key) -> Result {
    let namespace = &*key.namespace;
    let mut unused = UnusedClaims::among(cx.cache.list_in(PERSISTENT_VOLUME_CLAIMS, namespace));
    if !unused.is_empty() {
        let pods = cx.cache.list_in(PODS, namespace);
        for pod in &pods {
            unused.exclude_used_by_cached(pod);
        }
        cx.throttle(key, pods.len());
    }
    // A pod that was just bound may not be in the cache yet.
    if !unused.is_empty() {
        let pods: Vec<PodVolumes> = cx.list_live(PODS, namespace).await?;
        for pod in &pods {
            unused.exclude_used_by_live(pod);
        }
        cx.throttle(key, pods.len());
    }
    let release = async |claim| write(cx, plan::release_claim(&Typed::new(claim)?)).await;
    concurrently(unused.claims().map(&release)).await
}

async fn write<V: Kind>(cx: &Context, update: Option<Update<V>>) -> Result {
    match update {
        Some(update) => ignore_not_found(cx.update(&update).await),
        None => Ok(()),
    }
}
