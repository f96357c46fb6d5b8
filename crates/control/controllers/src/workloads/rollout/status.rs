//! The counts and conditions in the status of a Deployment or a DeploymentConfig.

use crate::views::replica_set::ReplicaSet;
use crate::views::{Condition, Conditions, Time};

pub const AVAILABLE: &str = "Available";
pub const PROGRESSING: &str = "Progressing";
/// The reason of [`PROGRESSING`] for a rollout that has run out of time.
pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";

/// The pods of all sets of a rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReplicaCounts {
    pub total: i64,
    /// The pods of the new set.
    pub updated: i64,
    pub ready: i64,
    pub available: i64,
    pub unavailable: i64,
}

impl ReplicaCounts {
    /// Adds up the counts of `sets`, of which `new_set` is one.
    pub fn of<'a>(
        sets: impl Iterator<Item = &'a ReplicaSet> + Clone,
        new_set: Option<&ReplicaSet>,
    ) -> Self {
        // The status has 32 bits for each count.
        let sum = |count: fn(&ReplicaSet) -> i64| {
            sets.clone().map(count).sum::<i64>().min(i32::MAX.into())
        };
        let desired = sum(|set| set.spec.replicas);
        let available = sum(|set| set.status.available_replicas);
        Self {
            total: sum(|set| set.status.replicas),
            updated: new_set.map_or(0, |set| set.status.replicas),
            ready: sum(|set| set.status.ready_replicas),
            available,
            unavailable: desired.saturating_sub(available).max(0),
        }
    }

    /// Whether these counts are any nearer to the end of the rollout than the `earlier` ones.
    pub fn have_progressed_from(self, earlier: Self) -> bool {
        self.outdated() < earlier.outdated()
            || self.updated > earlier.updated
            || self.ready > earlier.ready
            || self.available > earlier.available
    }

    fn outdated(self) -> i64 {
        self.total.saturating_sub(self.updated)
    }
}

/// The [`AVAILABLE`] condition. `subject` is what its message calls the owner.
pub fn available_condition(subject: &str, is_available: bool) -> Condition {
    let (reason, verb) = if is_available {
        ("MinimumReplicasAvailable", "has")
    } else {
        ("MinimumReplicasUnavailable", "does not have")
    };
    let message = format!("{subject} {verb} minimum availability.");
    Condition::new(AVAILABLE, is_available, reason, message)
}

/// Sets a condition, unless it has that status and reason already.
pub fn set_condition(conditions: &mut Conditions, new: Condition, now: Time) {
    let old = conditions.get(&new.r#type);
    if old.is_none_or(|old| old.status != new.status || old.reason != new.reason) {
        renew_condition(conditions, new, now);
    }
}

/// Sets a condition and its `lastUpdateTime`, from which the deadline for progress runs.
pub fn renew_condition(conditions: &mut Conditions, new: Condition, now: Time) {
    conditions.set(new, now).last_update_time = Some(now);
}

/// When the rollout last made progress.
pub fn last_progress(conditions: &Conditions) -> Option<Time> {
    conditions.get(PROGRESSING)?.last_update_time
}
