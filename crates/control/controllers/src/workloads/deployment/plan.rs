//! Decides which of a Deployment's ReplicaSets to create, to scale and to delete.

use std::rc::Rc;

use super::replica_sets::{Rollout, desired_replicas, is_scaled_to_zero, max_replicas, revision};
use crate::cache::{Object, Typed, Update};
use crate::engine::Event;
use crate::error::Result;
use crate::views::replica_set::ReplicaSet;
use crate::workloads::revisions_to_keep;
use crate::workloads::rollout::scaling::{Proportion, SetSize, scale_proportionally};

/// One write. Each is made only if those before it have succeeded.
#[derive(Debug)]
pub enum Step {
    Create(ReplicaSet),
    Scale(Update<ReplicaSet>),
}

/// The warning for a Deployment that must be left alone because of its selector.
pub fn check_selector(deployment: &Object) -> Option<Event> {
    let selector = deployment.selector.as_ref();
    let message = "The selector is empty, so it would take every pod.";
    selector
        .is_none_or(|selector| selector.is_empty())
        .then(|| Event::warning("SelectingAll", message))
}

/// The update that the new set needs after a rollback, or after a change to the Deployment's
/// annotations or `minReadySeconds`.
pub fn sync_revision(rollout: &Rollout) -> Option<Update<ReplicaSet>> {
    let new_set = rollout.new_set()?;
    new_set.edit(|set| rollout.make_latest_revision(set))
}

/// The next steps of the rollout. Only the `Recreate` strategy needs `are_old_pods_running`.
pub fn plan(rollout: &Rollout, are_old_pods_running: bool) -> Result<Vec<Step>> {
    if rollout.deployment.spec.paused || is_scaling_event(rollout) {
        Ok(follow_scale(rollout))
    } else if rollout.is_recreate() {
        recreate(rollout, are_old_pods_running)
    } else {
        rolling_update(rollout)
    }
}

/// The sets that are to have pods, oldest first.
fn active_sets(rollout: &Rollout) -> impl Iterator<Item = &Typed<ReplicaSet>> {
    rollout.sets.iter().filter(|set| set.spec.replicas > 0)
}

/// Whether the Deployment's `replicas` has changed since its sets were last scaled.
fn is_scaling_event(rollout: &Rollout) -> bool {
    active_sets(rollout)
        .filter_map(|set| desired_replicas(set))
        .any(|desired| desired != rollout.limits.desired)
}

/// Scales the new set up as far as `maxSurge` allows, and the old ones down as far as
/// `maxUnavailable` allows.
fn rolling_update(rollout: &Rollout) -> Result<Vec<Step>> {
    let limits = rollout.limits;
    let new = rollout.new_set().map(|set| SetSize::of(set));
    let new = new.unwrap_or_default();
    let old: Vec<_> = rollout.old_sets().map(|set| SetSize::of(set)).collect();
    let scale_up = scale_new_set(rollout, limits.new_set_replicas(new, &old))?;
    let old_replicas = rollout.old_sets().zip(limits.old_set_replicas(new, &old));
    let scale_down = old_replicas.filter_map(|(set, replicas)| scale(rollout, set, replicas));
    Ok(scale_up.into_iter().chain(scale_down).collect())
}

/// Scales the old sets to zero, and the new one up only when all their pods have stopped.
fn recreate(rollout: &Rollout, are_old_pods_running: bool) -> Result<Vec<Step>> {
    if rollout.old_sets().all(is_scaled_to_zero) && !are_old_pods_running {
        let step = scale_new_set(rollout, rollout.limits.desired)?;
        return Ok(step.into_iter().collect());
    }
    let old_sets = rollout.old_sets();
    Ok(old_sets.filter_map(|set| scale(rollout, set, 0)).collect())
}

/// Follows `spec.replicas`, without taking the rollout any further.
fn follow_scale(rollout: &Rollout) -> Vec<Step> {
    let desired = rollout.limits.desired;
    let active: Vec<_> = active_sets(rollout).collect();
    if active.len() <= 1 {
        let latest = rollout.new_set().or(rollout.sets.last());
        let set = active.first().copied().or(latest);
        let step = set.and_then(|set| scale(rollout, set, desired));
        return step.into_iter().collect();
    }
    let replicas = if is_new_set_saturated(rollout) {
        let all_or_none = |set| if rollout.is_new_set(set) { desired } else { 0 };
        active.iter().copied().map(all_or_none).collect()
    } else if rollout.is_recreate() {
        // There are no proportions to keep. The sets only note the new scale, so that the rollout
        // can go on.
        active.iter().map(|set| set.spec.replicas).collect()
    } else {
        proportional_replicas(rollout, &active)
    };
    let targets = active.into_iter().zip(replicas);
    targets
        .filter_map(|(set, replicas)| scale_and_annotate(rollout, set, replicas))
        .collect()
}

/// Whether the new set alone has all the desired pods available.
fn is_new_set_saturated(rollout: &Rollout) -> bool {
    let desired = rollout.limits.desired;
    rollout.new_set().is_some_and(|set| {
        set.spec.replicas == desired
            && set.status.available_replicas >= desired
            && desired_replicas(set) == Some(desired)
    })
}

fn proportional_replicas(rollout: &Rollout, active: &[&Typed<ReplicaSet>]) -> Vec<i64> {
    let proportion = |set: &&Typed<ReplicaSet>| Proportion {
        replicas: set.spec.replicas,
        out_of: max_replicas(set)
            .filter(|total| *total > 0)
            .unwrap_or(rollout.deployment.status.replicas),
    };
    let total = match rollout.limits.desired {
        0 => 0,
        _ => rollout.limits.max_replicas(),
    };
    scale_proportionally(total, active.iter().map(proportion).collect())
}

/// Creates the new set if there is none.
fn scale_new_set(rollout: &Rollout, replicas: i64) -> Result<Option<Step>> {
    Ok(match rollout.new_set() {
        Some(set) => scale(rollout, set, replicas),
        None => Some(Step::Create(rollout.make_new_set(replicas)?)),
    })
}

/// A set that keeps its size also keeps the total that its share was last measured against. It is
/// rewritten only if it would otherwise make every later reconcile a scaling event.
fn scale(rollout: &Rollout, set: &Typed<ReplicaSet>, replicas: i64) -> Option<Step> {
    let is_stale = desired_replicas(set).is_some_and(|it| it != rollout.limits.desired);
    if set.spec.replicas == replicas && (replicas == 0 || !is_stale) {
        return None;
    }
    scale_and_annotate(rollout, set, replicas)
}

fn scale_and_annotate(rollout: &Rollout, set: &Typed<ReplicaSet>, replicas: i64) -> Option<Step> {
    let update = set.edit(|set| rollout.set_replicas(set, replicas))?;
    Some(Step::Scale(update))
}

/// The empty old sets beyond `revisionHistoryLimit`. None expires while a rollout is under way.
pub fn expired_sets(rollout: &Rollout) -> Vec<Rc<Object>> {
    let spec = &rollout.deployment.spec;
    // Without a new set, `Recreate` still needs the old ones to know whose pods to wait for.
    if !spec.paused && (!rollout.is_complete() || rollout.new_set().is_none()) {
        return Vec::new();
    }
    let mut old: Vec<_> = rollout.old_sets().collect();
    old.retain(|set| !set.object.is_being_deleted());
    old.sort_by_key(|set| revision(set));
    let kept = revisions_to_keep(spec.revision_history_limit);
    old.truncate(old.len().saturating_sub(kept));
    old.retain(|set| is_scaled_to_zero(set));
    old.iter().map(|set| set.object.clone()).collect()
}
