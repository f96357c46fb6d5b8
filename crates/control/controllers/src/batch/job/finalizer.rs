//! Removes the tracking finalizer from pods: those that a Job has counted, and orphans.
//!
//! An orphan is a pod whose Job is gone or has released it. Nothing will count it, so the finalizer
//! would block its deletion for ever.

use std::rc::Rc;

use super::tracking::TRACKING_FINALIZER;
use crate::cache::resource::{JOBS, PODS};
use crate::cache::{Cache, Key, Object};
use crate::engine::{Context, Patch, concurrently};
use crate::error::Result;
use crate::pods::ownership;
use crate::views::OwnerReference;

/// Orphans share the queue with Jobs, under names with this prefix. No Job's name has a slash.
const ORPHAN_PREFIX: &str = "pod/";

/// Removes the finalizer from those of `pods` that have it.
pub async fn remove(cx: &Context, pods: &[Rc<Object>]) -> Result {
    let patch = Patch::RemoveFinalizer(TRACKING_FINALIZER);
    let tracked = pods.iter().filter(|pod| is_tracked(pod));
    concurrently(tracked.map(|pod| cx.patch(pod, &patch))).await
}

/// Enqueues each pod that becomes an orphan.
pub fn watch_for_orphans(cx: &Rc<Context>) {
    cx.on_change(JOBS, |cx, change| {
        if change.new.is_none() {
            let pods = ownership::controlled(&cx.cache, change.object, PODS);
            for pod in pods.iter().filter(|pod| is_tracked(pod)) {
                enqueue_orphan(cx, pod);
            }
        }
    });
    cx.on_change(PODS, |cx, change| {
        if let Some(pod) = change.new.filter(|pod| is_orphan(&cx.cache, pod)) {
            enqueue_orphan(cx, pod);
        }
    });
}

fn enqueue_orphan(cx: &Context, pod: &Object) {
    cx.enqueue(pod.key.with_name(&format!("{ORPHAN_PREFIX}{}", pod.name())));
}

/// The pod's key, if this key from the queue stands for an orphan.
pub fn orphan_of_queue_key(key: &Key) -> Option<Key> {
    Some(key.with_name(key.name.strip_prefix(ORPHAN_PREFIX)?))
}

pub async fn reconcile_orphan(cx: &Context, key: &Key) -> Result {
    let pod = cx.cache.get(PODS, key);
    let Some(pod) = pod.filter(|pod| is_orphan(&cx.cache, pod)) else {
        return Ok(());
    };
    // The cache may show a pod before its Job.
    if let Some(job) = pod.controller()
        && cx
            .exists_live(JOBS, &key.with_name(&job.name), &job.uid)
            .await?
    {
        return Ok(());
    }
    remove(cx, &[pod]).await
}

fn is_tracked(pod: &Object) -> bool {
    pod.has_finalizer(TRACKING_FINALIZER)
}

fn is_orphan(cache: &Cache, pod: &Object) -> bool {
    let is_absent_job = |owner: &OwnerReference| {
        owner.kind == JOBS.kind
            && owner.api_version == JOBS.api_version
            && cache.by_uid(&owner.uid).is_none()
    };
    is_tracked(pod) && pod.controller().is_none_or(is_absent_job)
}
