//! The Job controller: it runs pods until enough have succeeded, or too many have failed.
//!
//! This file is the shell, which writes a [`Plan`] in the order that keeps a pod from being lost or
//! doubled. The decisions are in these modules:
//!
//! | Module | Job |
//! |---|---|
//! | [`plan`] | Puts the others together, and makes the new status |
//! | [`tracking`] | Counts each terminated pod exactly once, with a finalizer |
//! | [`pod_outcome`] | Says how one pod counts, by `podFailurePolicy` |
//! | [`completion`] | Says whether the whole Job has succeeded or failed |
//! | [`manage`] | Chooses the pods to create and to delete |
//! | [`new_pod`] | Makes a pod from the template |
//! | [`backoff`] | Delays the replacement of a failed pod |

mod backoff;
mod completion;
mod finalizer;
#[cfg(test)]
mod fixtures;
mod indexes;
mod manage;
mod new_pod;
mod plan;
mod pod_outcome;
mod store;
mod tracking;

use std::rc::Rc;

use self::new_pod::NewPod;
use self::plan::{Plan, Responsibility};
use self::store::JobStore;
use self::tracking::TRACKING_FINALIZER;
use crate::cache::resource::{JOBS, NAMESPACES, PODS};
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::error::Result;
use crate::pods::batching::ChangeBatcher;
use crate::pods::names::PodNames;
use crate::pods::{control, ownership};
use crate::views::job::Job;

pub fn start(cx: &Rc<Context>) {
    let batcher = ChangeBatcher::watching(cx, JOBS);
    batcher.watch_pods(cx, JOBS);
    let store = JobStore::watching(cx);
    finalizer::watch_for_orphans(cx);
    cx.on_change(NAMESPACES, |cx, change| {
        if change.object.is_being_deleted() {
            cx.enqueue_all(cx.cache.list_in(JOBS, change.object.name()));
        }
    });
    cx.run_keys(async move |cx, key| {
        if let Some(pod) = finalizer::orphan_of_queue_key(key) {
            return finalizer::reconcile_orphan(cx, &pod).await;
        }
        match cx.cache.get(JOBS, key) {
            Some(job) if job.unreadable().is_none() => reconcile(cx, &job, &store, &batcher).await,
            _ => Ok(()),
        }
    });
}

async fn reconcile(
    cx: &Context,
    object: &Rc<Object>,
    store: &JobStore,
    batcher: &ChangeBatcher,
) -> Result {
    let job = Typed::<Job>::new(object)?;
    let is_namespace_terminating = cx.cache.is_namespace_terminating(object.namespace());
    match plan::responsibility(&job, is_namespace_terminating) {
        Responsibility::None => Ok(()),
        Responsibility::RemoveFinalizers => {
            let pods = store.unsettled_pods(cx, object);
            finalizer::remove(cx, &pods).await?;
            cx.update_status(plan::live_pod_counts(&job, &pods)).await
        }
        Responsibility::RunPods => {
            if let Some(warning) = plan::check_scheduling(&job) {
                cx.record(object, warning);
            }
            let pods = claim_pods(cx, object, store).await?;
            batcher.record_pod_count(cx, object, pods.len());
            let plan = plan::plan(&job, &pods, store.backoff(object), cx.now());
            apply(cx, &job, store, plan).await
        }
    }
}

/// Adopts and releases pods by the Job's selector, and returns those that are not settled.
async fn claim_pods(cx: &Context, job: &Object, store: &JobStore) -> Result<Vec<Rc<Object>>> {
    let matches = |pod: &Object| job.selects(pod);
    ownership::adopt(cx, job, PODS, &matches, &[TRACKING_FINALIZER]).await?;
    ownership::release_unmatched(cx, job, store.unsettled_pods(cx, job), &matches).await
}

/// Writes the plan. A step that fails stops those that rely on it: the status comes before the
/// finalizers, and the finalizers before the deletions.
async fn apply(cx: &Context, job: &Typed<Job>, store: &JobStore, plan: Plan) -> Result {
    let object = &job.object;
    if let Some(event) = plan.suspension_event {
        cx.record(object, event);
    }
    if let Some(time) = plan.requeue_at {
        cx.enqueue_at(&object.key, time);
    }
    cx.update_status(plan.status_before_pods).await?;
    if let Some(event) = plan.finished_event {
        cx.record(object, event);
    }
    store.set_backoff(object, plan.backoff);
    finalizer::remove(cx, &plan.counted_pods).await?;
    if !plan.deletions_count_as_failures {
        finalizer::remove(cx, &plan.pods_to_delete).await?;
    }
    control::delete(cx, object, &plan.pods_to_delete).await?;
    let created = create_pods(cx, job, plan.pods_to_create).await;
    // After an uncertain failure the Job must keep its resource version, so that the next try
    // gives the pods the same names.
    if !created.as_ref().is_err_and(control::is_uncertain) {
        cx.update_status(plan.status_after_pods).await?;
    }
    created
}

async fn create_pods(cx: &Context, job: &Typed<Job>, pods: Vec<NewPod>) -> Result {
    // The names follow from the Job's resource version, which a write of the status has moved. If
    // the spec has changed too, the plan is out of date.
    let latest = cx.cache.by_uid(job.object.uid.as_str());
    let Some(owner) = latest.filter(|latest| latest.generation == job.object.generation) else {
        return Ok(());
    };
    let mut names = PodNames::new(&cx.cache, &owner);
    let named: Vec<_> = pods
        .into_iter()
        .map(|pod| (names.generate(&pod.name_prefix(&owner), ""), pod))
        .collect();
    let template = &job.spec.template;
    control::slow_start(cx, &owner, template, &named, async |(name, pod)| {
        control::create(cx, &owner, &pod.build(&owner, template, name)).await
    })
    .await
}
