//! The StatefulSet controller. It keeps numbered pods with claims of their own, and starts, updates
//! and stops them in order.
//!
//! [`plan`] decides on the pods and the status, with the rules of [`order`]. [`claims`] decides on
//! each claim. Claims and pods are built one at a time as they are written, because a set may ask
//! for very many.

mod claims;
mod order;
mod plan;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;

use tokio::time::Instant;

use self::claims::{ClaimEdit, Role};
use self::plan::{Inputs, Plan, Revisions};
use super::backoff::FailedPodBackoff;
use super::history;
use crate::cache::resource::{CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS};
use crate::cache::{Change, Key, Object, Typed};
use crate::engine::{Context, Event};
use crate::error::{Error, Result};
use crate::pods::batching::ChangeBatcher;
use crate::pods::{control, ownership};
use crate::views::persistent_volume_claim::NewClaim;
use crate::views::stateful_set::StatefulSet;

/// The label that holds the hash of a StatefulSet's ControllerRevision.
const REVISION_HASH_LABEL: &str = "controller.kubernetes.io/hash";

#[derive(Debug, thiserror::Error)]
#[error("the pod {0} exists, and doesn't belong to this StatefulSet")]
struct NameTaken(Key);

pub fn start(cx: &Rc<Context>) {
    let batcher = ChangeBatcher::watching(cx, STATEFUL_SETS);
    batcher.watch_pods(cx, STATEFUL_SETS);
    cx.enqueue_owner_on_change(CONTROLLER_REVISIONS, STATEFUL_SETS);
    cx.on_change(PODS, |cx, change| {
        if change
            .object
            .controller()
            .is_none_or(|it| it.kind != STATEFUL_SETS.kind)
        {
            enqueue_when_name_is_free(cx, change);
        }
    });
    cx.on_change(PERSISTENT_VOLUME_CLAIMS, enqueue_when_name_is_free);
    let backoff = RefCell::default();
    cx.run(STATEFUL_SETS, async move |cx, set| {
        reconcile(cx, set, &backoff, &batcher).await
    });
}

/// A set may be waiting to create a pod or a claim under the name of one that has now gone. Both
/// names end with the set's name and an ordinal.
fn enqueue_when_name_is_free(cx: &Context, change: &Change) {
    if change.new.is_none()
        && let Some((stem, ordinal)) = change.object.name().rsplit_once('-')
        && ordinal.parse::<u32>().is_ok()
    {
        let sets = cx.cache.list_in(STATEFUL_SETS, change.object.namespace());
        cx.enqueue_all(
            sets.into_iter()
                .filter(|set| stem.ends_with(set.name()))
                .collect::<Vec<_>>(),
        );
    }
}

async fn reconcile(
    cx: &Context,
    owner: &Rc<Object>,
    backoff: &RefCell<FailedPodBackoff>,
    batcher: &ChangeBatcher,
) -> Result {
    let belongs = |pod: &Object| plan::belongs_to(owner, pod);
    let pods = ownership::claim_matching(cx, owner, PODS, &belongs).await?;
    batcher.record_pod_count(cx, owner, pods.len());
    let set = &Typed::<StatefulSet>::new(owner)?;
    if owner.is_being_deleted() {
        return cx
            .update_status(plan::status_while_deleted(set, &pods, cx.now()))
            .await;
    }
    if let Some(warning) = plan::check_strategy(set) {
        cx.record(owner, warning);
    }
    let template = &set.spec.template;
    let annotations = &set.metadata.annotations;
    let history = history::sync(cx, owner, template, annotations, REVISION_HASH_LABEL).await?;
    let Some(revisions) = Revisions::of(set, &history) else {
        return Ok(());
    };
    let inputs = Inputs {
        set,
        pods: &pods,
        revisions,
    };
    let plan = plan::plan(&inputs, &mut backoff.borrow_mut(), cx.now(), Instant::now());
    let applied = apply(cx, set, &plan).await;

    let pods = &ownership::controlled(&cx.cache, owner, PODS);
    let status = plan::status(&Inputs { pods, ..inputs }, &history, cx.now());
    if let Some(time) = status.requeue_at {
        cx.enqueue_at(&owner.key, time);
    }
    let trimmed = history::delete(cx, &status.expired_revisions).await;
    let reported = cx.update_status(status.update).await;
    reported.and(applied).and(trimmed)
}

async fn apply(cx: &Context, set: &Typed<StatefulSet>, plan: &Plan<'_>) -> Result {
    let owner = &*set.object;
    let owned = ownership::controlled(&cx.cache, owner, PERSISTENT_VOLUME_CLAIMS);
    for update in claims::retain(set, &owned)? {
        cx.update(&update).await?;
    }
    for replica in &plan.replicas {
        sync_claims(cx, set, replica.pod, replica.role).await?;
        if let Some(labels) = &replica.missing_labels {
            cx.patch(replica.pod, labels).await?;
        }
    }
    if let Some(delay) = plan.requeue_after {
        cx.enqueue_after(&owner.key, delay);
    }
    control::delete(cx, owner, &plan.delete_terminated).await?;

    let create = async |ordinal: &i64| {
        let pod = plan.pod_builder.build(*ordinal);
        create_missing_claims(cx, set, &pod.metadata.name).await?;
        refuse_taken_name(cx, owner, &pod.metadata.name)?;
        control::create(cx, owner, &pod).await
    };
    control::slow_start(cx, owner, &set.spec.template, &plan.create, create).await?;

    for pod in &plan.condemned {
        sync_claims(cx, set, pod, Role::Condemned).await?;
    }
    control::delete(cx, owner, &plan.delete).await
}

/// The API server charges a quota for a pod before it finds that the name is taken. So trying again
/// and again would use the quota up.
fn refuse_taken_name(cx: &Context, set: &Object, name: &str) -> Result {
    let key = set.key.with_name(name);
    if cx.cache.get(PODS, &key).is_none() {
        return Ok(());
    }
    let error = NameTaken(key);
    cx.record(set, Event::warning("FailedCreate", error.to_string()));
    Err(Error::controller(error))
}

fn cached_claim(cx: &Context, set: &Object, template: &NewClaim, pod: &str) -> Option<Rc<Object>> {
    let key = set.key.with_name(&claims::name(template, pod));
    cx.cache.get(PERSISTENT_VOLUME_CLAIMS, &key)
}

async fn create_missing_claims(cx: &Context, set: &Typed<StatefulSet>, pod: &str) -> Result {
    for template in &set.spec.volume_claim_templates {
        let existing = cached_claim(cx, &set.object, template, pod);
        if let Some(claim) = claims::for_new_pod(set, template, pod, existing.as_deref())? {
            create_claim(cx, &set.object, &claim).await?;
        }
    }
    Ok(())
}

async fn sync_claims(cx: &Context, set: &Typed<StatefulSet>, pod: &Object, role: Role) -> Result {
    for template in &set.spec.volume_claim_templates {
        let existing = cached_claim(cx, &set.object, template, pod.name());
        match claims::for_existing_pod(set, template, pod, role, existing.as_ref())? {
            Some(ClaimEdit::Create(claim)) => create_claim(cx, &set.object, &claim).await?,
            Some(ClaimEdit::SetOwners(update)) => drop(cx.update(&update).await?),
            None => {}
        }
    }
    Ok(())
}

async fn create_claim(cx: &Context, set: &Object, claim: &NewClaim) -> Result {
    let resource = PERSISTENT_VOLUME_CLAIMS;
    let created = if claim.metadata.owner_references.is_empty() {
        cx.create(resource, set.namespace(), claim).await
    } else {
        cx.create_dependent(set, resource, claim).await
    };
    if let Err(error) = &created {
        let message = format!("Error creating the claim {}: {error}", claim.metadata.name);
        cx.record(set, Event::warning("FailedCreate", message));
    }
    created.map(drop)
}
