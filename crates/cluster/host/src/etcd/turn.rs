//! Taking turns, across nodes, at work during which a member can't answer.
//!
//! Two things keep such work apart. A lock in etcd lets one caller at a time decide to start, and
//! that caller starts only if no member is busy. So the lock may run out during long work, and
//! needs no renewal.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{Etcd, Member};

const KEY: &str = "/plimsoll/maintenance";
const LOCK_SECONDS: u32 = 60;
const SLOT_SECONDS: usize = 6;
/// Work starts only this early in a slot, so that the next slot's owner finds the member busy.
const SLOT_OPENING_SECONDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Serving,
    /// It runs, but answers no read, as while it defragments.
    Busy,
    Down,
}

#[derive(Clone, Copy)]
pub enum Urgency<'a> {
    /// Only while every member serves, so that the quorum is never at stake.
    Routine,
    /// The member with this ID is full. The cluster takes no writes anyway, so one that is down is
    /// no reason to wait.
    Rescue(&'a str),
}

/// Give it back with [`Etcd::end_turn`].
#[must_use]
pub struct Turn {
    lease: Option<Value>,
}

impl Etcd {
    /// `None` if it isn't the caller's turn yet. A `holder` that was killed gets its own lock back
    /// at once.
    pub async fn take_turn(&self, holder: &str, urgency: Urgency<'_>) -> Result<Option<Turn>> {
        match self.get(KEY).await? {
            Some(other) if other != holder.as_bytes() => return Ok(None),
            Some(_) => self.delete(KEY).await?,
            None => {}
        }
        let voters = self.voters().await?;
        let turn = match (self.lock(holder).await, urgency) {
            // A full etcd can't store a lock, so the members go by the clock.
            (Err(error), Urgency::Rescue(own)) if self.is_out_of_space(&error).await => {
                let position = voters.iter().position(|member| member.id == own);
                let now = usize::try_from(crate::util::now()).unwrap_or_default();
                position
                    .filter(|&at| is_own_slot(now, at, voters.len()))
                    .map(|_| Turn { lease: None })
            }
            (Err(error), Urgency::Routine) if self.is_out_of_space(&error).await => None,
            (outcome, _) => outcome?,
        };
        let Some(turn) = turn else { return Ok(None) };
        let members = join_all(voters.iter().map(|member| self.availability(member))).await;
        if may_start(&members, urgency) {
            return Ok(Some(turn));
        }
        self.end_turn(turn).await;
        Ok(None)
    }

    /// If this fails, the lock runs out by itself.
    pub async fn end_turn(&self, turn: Turn) {
        if let Some(lease) = turn.lease {
            let _ = self.call("lease/revoke", json!({"ID": lease})).await;
        }
    }

    pub async fn voters(&self) -> Result<Vec<Member>> {
        Ok(self
            .members()
            .await?
            .into_iter()
            .filter(|member| !member.learner)
            .collect())
    }

    pub async fn availability(&self, member: &Member) -> Availability {
        let Ok(peer) = self.at(member.address).await else {
            return Availability::Down;
        };
        // The list of members comes from memory, and a read needs the database.
        match tokio::join!(peer.get(KEY), peer.members()) {
            (Ok(_), _) => Availability::Serving,
            (Err(_), Ok(_)) => Availability::Busy,
            (Err(_), Err(_)) => Availability::Down,
        }
    }

    async fn lock(&self, holder: &str) -> Result<Option<Turn>> {
        let lease = self
            .call("lease/grant", json!({"TTL": LOCK_SECONDS}))
            .await?["ID"]
            .take();
        let (key, value) = (BASE64_STANDARD.encode(KEY), BASE64_STANDARD.encode(holder));
        let is_free =
            json!({"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"});
        let put = json!({"request_put": {"key": key, "value": value, "lease": lease}});
        let answer = self
            .call("kv/txn", json!({"compare": [is_free], "success": [put]}))
            .await?;
        Ok((answer["succeeded"] == true).then_some(Turn { lease: Some(lease) }))
    }
}

fn may_start(members: &[Availability], urgency: Urgency) -> bool {
    match urgency {
        Urgency::Routine => members
            .iter()
            .all(|&member| member == Availability::Serving),
        Urgency::Rescue(_) => !members.contains(&Availability::Busy),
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
                may_start(&[Serving, Serving, other], Urgency::Routine),
                routine
            );
            assert_eq!(
                may_start(&[Serving, Serving, other], Urgency::Rescue("1")),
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
