//! The maintenance lock, which keeps two members from defragmenting or restarting at the same time.
//!
//! A lock in etcd lets one caller at a time decide to start, and that caller starts only if no
//! member is busy. So the lock may expire during long work, and needs no renewal.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use serde_json::{Value, json};

use super::kv::is_absent;
use super::{Availability, Etcd, EtcdMember};
use crate::util::now;

const KEY: &str = "/plimsoll/maintenance";
const LOCK_SECONDS: u32 = 60;
/// A full etcd can't store the lock. The members then use time slots of this length, in rotation.
const SLOT_SECONDS: usize = 6;
/// Work starts only this early in a slot, so that the next slot's owner finds the member busy.
const SLOT_OPENING_SECONDS: usize = 2;

/// What a caller requires of the other members before it starts.
#[derive(Clone, Copy)]
pub enum LockUrgency<'a> {
    /// Every member must be serving, so that the quorum is never at risk.
    Routine,
    /// The caller's member, which has this ID, is full. The cluster takes no writes anyway, so a
    /// member that is down is no reason to wait.
    Rescue(&'a str),
}

/// The right to take one member out of service. Release it with [`Etcd::unlock`].
#[must_use]
pub struct MaintenanceLock {
    /// The ID of its etcd lease. A lock that rests on a time slot has none.
    lease: Option<Value>,
}

impl Etcd {
    /// Returns `None` if the caller must try again later. A `holder` that was killed while it held
    /// the lock gets it back at once.
    pub async fn try_lock(
        &self,
        holder: &str,
        urgency: LockUrgency<'_>,
    ) -> Result<Option<MaintenanceLock>> {
        match self.get(KEY).await? {
            Some(other) if other != holder.as_bytes() => return Ok(None),
            Some(_) => self.delete(KEY).await?,
            None => {}
        }
        let voters = self.voters().await?;
        let lock = match self.create_lock(holder).await {
            Err(error) if self.is_out_of_space(&error).await => match urgency {
                LockUrgency::Rescue(own_id) => lock_by_time_slot(&voters, own_id),
                LockUrgency::Routine => None,
            },
            outcome => outcome?,
        };
        let Some(lock) = lock else { return Ok(None) };
        let members = join_all(voters.iter().map(|member| self.availability(member))).await;
        if may_start(&members, urgency) {
            return Ok(Some(lock));
        }
        self.unlock(lock).await;
        Ok(None)
    }

    /// Releases the lock. If that fails, its lease expires by itself.
    pub async fn unlock(&self, lock: MaintenanceLock) {
        if let Some(lease) = lock.lease {
            let _ = self.call("lease/revoke", json!({"ID": lease})).await;
        }
    }

    async fn create_lock(&self, holder: &str) -> Result<Option<MaintenanceLock>> {
        let mut granted = self
            .call("lease/grant", json!({"TTL": LOCK_SECONDS}))
            .await?;
        let lease = granted["ID"].take();
        let put = json!({"request_put": {
            "key": BASE64_STANDARD.encode(KEY),
            "value": BASE64_STANDARD.encode(holder),
            "lease": lease,
        }});
        let is_ours = self.transaction(is_absent(KEY), put).await?;
        Ok(is_ours.then_some(MaintenanceLock { lease: Some(lease) }))
    }
}

fn lock_by_time_slot(voters: &[EtcdMember], own_id: &str) -> Option<MaintenanceLock> {
    let position = voters.iter().position(|member| member.id == own_id)?;
    let seconds = usize::try_from(now()).unwrap_or_default();
    is_own_slot(seconds, position, voters.len()).then_some(MaintenanceLock { lease: None })
}

fn may_start(members: &[Availability], urgency: LockUrgency) -> bool {
    match urgency {
        LockUrgency::Routine => members
            .iter()
            .all(|&member| member == Availability::Serving),
        LockUrgency::Rescue(_) => !members.contains(&Availability::Busy),
    }
}

fn is_own_slot(now_seconds: usize, position: usize, members: usize) -> bool {
    let is_opening = now_seconds % SLOT_SECONDS < SLOT_OPENING_SECONDS;
    members == 1
        || is_opening && (now_seconds / SLOT_SECONDS).checked_rem(members) == Some(position)
}

#[cfg(test)]
mod tests {
    use super::Availability::{Busy, Down, Serving};
    use super::*;

    #[test]
    fn work_waits_for_a_busy_member_and_only_a_rescue_goes_on_without_one() {
        for (other, routine, rescue) in [
            (Serving, true, true),
            (Busy, false, false),
            (Down, false, true),
        ] {
            assert_eq!(
                may_start(&[Serving, Serving, other], LockUrgency::Routine),
                routine
            );
            assert_eq!(
                may_start(&[Serving, Serving, other], LockUrgency::Rescue("1")),
                rescue
            );
        }
    }

    #[test]
    fn each_member_gets_slots_and_no_two_share_one() {
        for members in 2..=7 {
            let round = 1_000_000..1_000_000 + SLOT_SECONDS * members;
            assert!((0..members).all(|at| round.clone().any(|now| is_own_slot(now, at, members))));
            assert!(round.into_iter().all(|now| {
                (0..members)
                    .filter(|&at| is_own_slot(now, at, members))
                    .count()
                    <= 1
            }));
        }
    }
}
