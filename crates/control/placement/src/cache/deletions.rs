//! Tracks the pods that are being deleted, so that preemption can wait for their room, and can stop
//! counting on a pod that is stuck.

use plimsoll_model::Uid;

use super::SchedulerCache;
use crate::objects::PodInfo;

/// A pod that is still there this many seconds after its grace period counts as stuck.
const STUCK_AFTER_SECONDS: i64 = 10;
/// A victim that the API server refused to delete isn't chosen again for this many seconds.
const REFUSAL_COOLDOWN_SECONDS: i64 = 300;

/// How far a pod's deletion has come. The times are by the scheduler's clock, since the API
/// server's may differ.
#[derive(Clone, Copy)]
pub(super) enum Deletion {
    /// The scheduler has asked for it, and has no answer yet.
    Requested,
    /// The API server refused it.
    Refused { at: i64 },
    /// The watch has shown the pod as terminating.
    Observed { at: i64 },
}

impl SchedulerCache {
    /// Counts a victim as terminating, and charges its disruption budgets, before the API shows it.
    pub(crate) fn assume_deletion(&mut self, victim: &PodInfo) {
        self.deletions
            .insert(victim.uid.clone(), Deletion::Requested);
        let budgets = self.listers.budgets_of(victim);
        let names: Vec<_> = budgets.map(|it| it.metadata.name.clone()).collect();
        for name in names {
            if let Some(budget) = self.listers.budgets.get_mut(victim.namespace(), &name) {
                budget.status.disruptions_allowed -= 1;
            }
        }
    }

    /// Records that the API shows the pod as terminating. Only the first call for a pod counts.
    pub fn deletion_observed(&mut self, uid: &Uid, now: i64) {
        if !matches!(self.deletions.get(uid), Some(Deletion::Observed { .. })) {
            self.deletions
                .insert(uid.clone(), Deletion::Observed { at: now });
        }
    }

    /// Records that a victim couldn't be deleted. `refused_at` is the time at which the API server
    /// refused, or `None` if the failure was transient and the victim may be chosen again at once.
    pub fn deletion_failed(&mut self, uid: &Uid, refused_at: Option<i64>) {
        if !matches!(self.deletions.get(uid), Some(Deletion::Requested)) {
            return;
        }
        match refused_at {
            Some(at) => self.deletions.insert(uid.clone(), Deletion::Refused { at }),
            None => self.deletions.remove(uid),
        };
    }

    /// For a pod that is being deleted, the time from which it counts as stuck. A pod whose
    /// deletion was refused is stuck at once.
    pub(crate) fn deletion_deadline(&self, pod: &PodInfo, now: i64) -> Option<i64> {
        let began = match self.deletions.get(&pod.uid) {
            Some(Deletion::Observed { at }) => *at,
            Some(Deletion::Refused { at }) if now < at + REFUSAL_COOLDOWN_SECONDS => {
                return Some(*at);
            }
            Some(Deletion::Requested) => now,
            _ if pod.is_terminating() => now,
            _ => return None,
        };
        let grace_period = pod.deletion_grace_period.unwrap_or_default();
        Some((began + STUCK_AFTER_SECONDS).saturating_add(grace_period))
    }
}
