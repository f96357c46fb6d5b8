//! Decides a Deployment's status, and whether its rollout has run out of time.

use super::replica_sets::{CREATE_ERROR, REVISION, Rollout, revision};
use crate::cache::Update;
use crate::views::deployment::{Deployment, DeploymentStatus};
use crate::views::replica_set::REPLICA_FAILURE;
use crate::views::{Condition, ConditionStatus, Conditions, Time};
use crate::workloads::rollout::status::{
    DEADLINE_EXCEEDED, PROGRESSING, ReplicaCounts, available_condition, last_progress,
    renew_condition, set_condition,
};

// The other reasons of the `Progressing` condition.
const UPDATED: &str = "ReplicaSetUpdated";
const CREATED: &str = "NewReplicaSetCreated";
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const RESUMED: &str = "DeploymentResumed";

/// This value of `progressDeadlineSeconds` means that there is no deadline.
const NO_DEADLINE: i64 = i32::MAX as i64;

pub struct StatusPlan {
    pub update: Option<Update<Deployment>>,
    /// When the deadline for progress will have passed.
    pub requeue_at: Option<Time>,
}

pub fn plan(rollout: &Rollout, now: Time) -> StatusPlan {
    let deployment = &rollout.deployment;
    let counts = rollout.counts();
    let mut conditions = deployment.status.conditions.clone();
    if let Some(message) = &rollout.refusal {
        let refused = Condition::new(PROGRESSING, false, CREATE_ERROR, message);
        set_condition(&mut conditions, refused, now);
    }
    let is_available = counts.available >= rollout.limits.min_available();
    let available = available_condition("Deployment", is_available);
    set_condition(&mut conditions, available, now);
    let requeue_at = match rollout.refusal {
        None => set_progressing(rollout, &mut conditions, now),
        Some(_) => None,
    };
    set_replica_failure(rollout, &mut conditions, now);

    let collisions = deployment.status.collision_count;
    let mut status = DeploymentStatus {
        observed_generation: deployment.object.generation,
        replicas: counts.total,
        updated_replicas: counts.updated,
        ready_replicas: counts.ready,
        available_replicas: counts.available,
        unavailable_replicas: counts.unavailable,
        terminating_replicas: deployment.status.terminating_replicas,
        conditions,
        collision_count: collisions.saturating_add(rollout.has_hash_collision.into()),
    };
    // While no object has the field, the API server may be one that drops it. Then it is not worth
    // a write of its own.
    let is_kept = status.terminating_replicas.is_some()
        || (rollout.sets.iter()).any(|set| set.status.terminating_replicas.is_some());
    if is_kept || status != deployment.status {
        status.terminating_replicas = terminating_replicas(rollout);
    }
    let update = deployment.edit(|deployment| {
        deployment.status = status;
        // A write of the status may carry annotations. That saves a write of the whole object,
        // which would also raise its generation.
        if let Some(new_set) = rollout.new_set() {
            let number = revision(new_set).to_string();
            deployment.metadata.set_annotation(REVISION, number);
        }
    });
    StatusPlan { update, requeue_at }
}

/// The sum over all sets. It is unknown if a set's status has been written without the field.
fn terminating_replicas(rollout: &Rollout) -> Option<i64> {
    let counts = rollout.sets.iter().map(|set| {
        let is_new = set.status.observed_generation == 0;
        set.status.terminating_replicas.or(is_new.then_some(0))
    });
    Some(counts.sum::<Option<i64>>()?.min(i32::MAX.into()))
}

/// Sets the `Progressing` condition, and returns when to check the deadline again.
fn set_progressing(rollout: &Rollout, conditions: &mut Conditions, now: Time) -> Option<Time> {
    let deployment = &rollout.deployment;
    let deadline_seconds = deployment.spec.progress_deadline_seconds;
    let Some(deadline_seconds) = deadline_seconds.filter(|seconds| *seconds != NO_DEADLINE) else {
        conditions.remove(PROGRESSING);
        return None;
    };
    let subject = match rollout.new_set() {
        Some(set) => format!("ReplicaSet {:?}", set.object.name()),
        None => format!("Deployment {:?}", deployment.object.name()),
    };
    let progressing = |status: bool, reason, predicate| {
        Condition::new(
            PROGRESSING,
            status,
            reason,
            format!("{subject} {predicate}"),
        )
    };
    let unknown =
        |reason, message| Condition::new(PROGRESSING, ConditionStatus::Unknown, reason, message);
    let previous = deployment.status.conditions.get(PROGRESSING);
    let previous_reason = previous.map_or("", |condition| &condition.reason);

    if deployment.spec.paused {
        if previous_reason != DEADLINE_EXCEEDED {
            set_condition(conditions, unknown(PAUSED, "Deployment is paused"), now);
        }
        return None;
    }
    if rollout.is_complete() {
        let complete = progressing(true, COMPLETE, "has successfully progressed.");
        if rollout.has_begun {
            renew_condition(conditions, complete, now);
        } else {
            set_condition(conditions, complete, now);
        }
        return None;
    }
    let counts = rollout.counts();
    if previous_reason == COMPLETE && !rollout.has_begun && counts.total == counts.updated {
        // Scaling, or losing a pod, is not a rollout, and has no deadline.
        return None;
    }
    let is_starting = rollout.has_begun || ["", COMPLETE].contains(&previous_reason);
    let has_progressed = counts.have_progressed_from(stored_counts(&deployment.status));
    if rollout.has_created && !has_progressed {
        renew_condition(conditions, progressing(true, CREATED, "was created."), now);
    } else if is_starting || has_progressed {
        let updated = progressing(true, UPDATED, "is progressing.");
        renew_condition(conditions, updated, now);
    } else if previous_reason == PAUSED {
        set_condition(conditions, unknown(RESUMED, "Deployment is resumed"), now);
    } else if previous_reason == DEADLINE_EXCEEDED {
        return None;
    }

    let progressed_at = last_progress(conditions).unwrap_or_default();
    let deadline = progressed_at.plus_seconds(deadline_seconds);
    if now <= deadline {
        return Some(deadline.plus_seconds(1));
    }
    let timed_out = progressing(false, DEADLINE_EXCEEDED, "has timed out progressing.");
    set_condition(conditions, timed_out, now);
    None
}

fn stored_counts(status: &DeploymentStatus) -> ReplicaCounts {
    ReplicaCounts {
        total: status.replicas,
        updated: status.updated_replicas,
        ready: status.ready_replicas,
        available: status.available_replicas,
        unavailable: status.unavailable_replicas,
    }
}

/// Repeats the `ReplicaFailure` of the new set, or else of the oldest set that has one.
fn set_replica_failure(rollout: &Rollout, conditions: &mut Conditions, now: Time) {
    let mut sets = rollout.new_set().into_iter().chain(rollout.old_sets());
    match sets.find_map(|set| set.status.conditions.get(REPLICA_FAILURE)) {
        Some(failure) => {
            let copy = Condition::new(REPLICA_FAILURE, true, &failure.reason, &failure.message);
            set_condition(conditions, copy, now);
        }
        None => conditions.remove(REPLICA_FAILURE),
    }
}
