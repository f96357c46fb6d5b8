//! The Deployment controller. It keeps a ReplicaSet for each template that a Deployment has had,
//! and moves pods from the old ones to the new one.
//!
//! A reconcile has four phases. Each is a pure function of the [`Rollout`], which takes in the
//! answer to every write before the next phase is planned:
//!
//! 1. [`plan::sync_revision`] marks the new ReplicaSet as the latest revision.
//! 2. [`plan::plan`] creates and scales ReplicaSets.
//! 3. [`plan::expired_sets`] chooses the old ReplicaSets to delete.
//! 4. [`status::plan`] makes the Deployment's status.

mod plan;
mod replica_sets;
mod status;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use self::plan::Step;
use self::replica_sets::Rollout;
use super::rollout::is_refusal;
use crate::cache::resource::{DEPLOYMENTS, PODS, REPLICA_SETS};
use crate::cache::{Change, Object, Typed};
use crate::engine::{Context, concurrently};
use crate::error::Result;
use crate::pods::{control, ownership};
use crate::views::replica_set::ReplicaSet;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(DEPLOYMENTS);
    cx.enqueue_owner_on_change(REPLICA_SETS, DEPLOYMENTS);
    cx.on_change(PODS, enqueue_when_last_pod_stops);
    cx.run(DEPLOYMENTS, reconcile);
}

/// The `Recreate` strategy waits for terminating pods, which a ReplicaSet's status may not count.
fn enqueue_when_last_pod_stops(cx: &Context, change: &Change) {
    if change.new.is_none_or(|pod| pod.pod().phase.is_terminal())
        && let Some(reference) = change.object.controller()
        && let Some(set) = cx.cache.by_uid(&reference.uid)
        && let Some(deployment) = set.controller()
        && deployment.kind == DEPLOYMENTS.kind
        && !ownership::has_running_pods(&cx.cache, &set)
    {
        cx.enqueue(set.key.with_name(&deployment.name));
    }
}

async fn reconcile(cx: &Context, deployment: &Rc<Object>) -> Result {
    if let Some(warning) = plan::check_selector(deployment) {
        cx.record(deployment, warning);
        return Ok(());
    }
    let sets = ownership::claim(cx, deployment, REPLICA_SETS).await?;
    let mut rollout = Rollout::new(Typed::new(deployment)?, &sets)?;
    let result = if deployment.is_being_deleted() {
        Ok(())
    } else {
        sync_replica_sets(cx, &mut rollout).await
    };
    // Of all errors, the status tells only of a ReplicaSet that was refused.
    if result.is_ok() || rollout.refusal.is_some() {
        let status = status::plan(&rollout, cx.now());
        if let Some(time) = status.requeue_at {
            cx.enqueue_at(&deployment.key, time);
        }
        cx.update_status(status.update).await?;
    }
    result
}

async fn sync_replica_sets(cx: &Context, rollout: &mut Rollout) -> Result {
    if let Some(update) = plan::sync_revision(rollout) {
        rollout.record_update(&cx.update(&update).await?)?;
    }

    let is_running = |set: &Typed<ReplicaSet>| ownership::has_running_pods(&cx.cache, &set.object);
    let are_old_pods_running = rollout.is_recreate() && rollout.old_sets().any(is_running);
    for step in plan::plan(rollout, are_old_pods_running)? {
        let event = match step {
            Step::Scale(update) => rollout.record_update(&cx.update(&update).await?)?,
            Step::Create(set) => match create(cx, rollout, &set).await? {
                Some(created) => rollout.record_creation(&created)?,
                // No old pod may go while there is no ReplicaSet for its replacement.
                None => break,
            },
        };
        if let Some(event) = event {
            cx.record(&rollout.deployment.object, event);
        }
    }

    let expired = plan::expired_sets(rollout);
    concurrently(expired.iter().map(|set| cx.delete_unchanged(set, None))).await
}

/// Returns `None` if the name is taken, or the namespace is being deleted.
async fn create(
    cx: &Context,
    rollout: &mut Rollout,
    set: &ReplicaSet,
) -> Result<Option<Rc<Object>>> {
    let deployment = rollout.deployment.object.clone();
    let key = deployment.key.with_name(&set.metadata.name);
    if cx.cache.get(REPLICA_SETS, &key).is_some() {
        rollout.has_hash_collision = true;
        return Ok(None);
    }
    match cx.create_dependent(&deployment, REPLICA_SETS, set).await {
        Err(error) if control::is_namespace_terminating(&error) => Ok(None),
        Err(error) if is_refusal(&error) => {
            cx.record(&deployment, rollout.record_refusal(set, &error));
            Err(error)
        }
        created => created.map(Some),
    }
}
