//! Keeping this node's etcd member below its quota, and bringing it back when it is full.
//!
//! Each control-plane node looks after its own member, from before the API server starts.

mod plan;
pub mod report;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use tokio::time::{Instant, sleep};

pub use self::plan::Reserve;
use self::plan::{Situation, Step};
use super::Etcd;
use super::space::Usage;
use super::turn::{Availability, Urgency};
use crate::host::Host;
use crate::parts::{Part, Program};
use crate::util::try_for;

const PERIOD: Duration = Duration::from_secs(5);
const PERIOD_WHEN_FULL: Duration = Duration::from_secs(1);
/// Unless etcd is full, this much history stays. Without it, lists that go page by page would fail,
/// and every watch that lags would have to list anew, just when the cluster is busiest.
const KEPT_HISTORY: Duration = Duration::from_secs(60);
/// A member spends no more than a fifth of its time defragmenting.
const REST_FACTOR: u32 = 4;

pub async fn run(host: &Host) -> Result<()> {
    let etcd = Etcd::local(&host.cluster.layout).await?;
    let mut upkeep = Upkeep {
        host,
        etcd,
        limit: None,
        revisions: VecDeque::new(),
        compacted: 0,
        reclaimed: None,
        rests_until: None,
    };
    loop {
        let pause = upkeep.look().await.unwrap_or_else(|error| {
            tracing::warn!("cannot keep etcd below its quota: {error:#}");
            PERIOD
        });
        sleep(pause).await;
    }
}

struct Upkeep<'a> {
    host: &'a Host,
    etcd: Etcd,
    /// etcd's process ID, and the quota that this process runs with.
    limit: Option<(u32, Option<u64>)>,
    /// The revision at each look, back to the last one that is older than [`KEPT_HISTORY`].
    revisions: VecDeque<(Instant, u64)>,
    /// The revision that we last compacted to.
    compacted: u64,
    /// The revision just after the last [`Step::Reclaim`].
    reclaimed: Option<u64>,
    rests_until: Option<Instant>,
}

impl Upkeep<'_> {
    /// Takes one step, and returns how long to wait before the next.
    async fn look(&mut self) -> Result<Duration> {
        let pid = self
            .host
            .supervisor
            .status()
            .get(&Part::Etcd)
            .and_then(|status| status.pid);
        // The supervisor and `status` tell of a member that doesn't answer.
        let (Some(pid), Ok(usage)) = (pid, self.etcd.usage().await) else {
            return Ok(PERIOD_WHEN_FULL);
        };
        if usage.is_learner || usage.corrupt {
            return Ok(PERIOD);
        }
        let old_revision = self.note_revision(usage.revision);
        let situation = Situation {
            limit: self.limit(pid).await?.unwrap_or(u64::MAX),
            reserve: self.host.etcd_reserve.get(),
            has_old_history: old_revision > self.compacted,
            is_reclaimed: self.reclaimed == Some(usage.revision),
            is_rested: self.rests_until.is_none_or(|end| end <= Instant::now()),
            usage,
        };
        match situation.next_step() {
            Step::Wait => {}
            Step::CompactOldHistory => self.compact(old_revision).await?,
            Step::Disarm => self.disarm(&situation.usage.member_id).await?,
            step => self.in_turn(step, &situation).await?,
        }
        Ok(if situation.is_full() {
            PERIOD_WHEN_FULL
        } else {
            PERIOD
        })
    }

    /// Returns the newest revision that is older than [`KEPT_HISTORY`], or 0.
    fn note_revision(&mut self, revision: u64) -> u64 {
        let is_old = |(seen, _): &&(Instant, u64)| seen.elapsed() >= KEPT_HISTORY;
        self.revisions.push_back((Instant::now(), revision));
        while self.revisions.get(1).filter(is_old).is_some() {
            self.revisions.pop_front();
        }
        self.revisions
            .front()
            .filter(is_old)
            .map_or(0, |(_, revision)| *revision)
    }

    async fn limit(&mut self, pid: u32) -> Result<Option<u64>> {
        if let Some((_, limit)) = self.limit.filter(|(known, _)| *known == pid) {
            return Ok(limit);
        }
        let limit = self.etcd.quota().await?;
        self.limit = Some((pid, limit));
        // Whoever else starts etcd does so without the reserve.
        let reserve = &self.host.etcd_reserve;
        reserve.set(
            reserve
                .get()
                .filter(|reserve| limit >= Some(reserve.ceiling)),
        );
        Ok(limit)
    }

    async fn compact(&mut self, revision: u64) -> Result<()> {
        Etcd::patient(&self.host.cluster.layout)
            .await?
            .compact(revision)
            .await?;
        self.compacted = revision;
        Ok(())
    }

    /// Another member's alarm is for its own host to disarm, unless that member is down or gone.
    async fn disarm(&self, own_id: &str) -> Result<()> {
        let voters = self.etcd.voters().await?;
        for id in self.etcd.out_of_space().await? {
            let other = voters.iter().find(|member| member.id == id && id != own_id);
            if let Some(other) = other
                && self.etcd.availability(other).await != Availability::Down
            {
                continue;
            }
            self.etcd.disarm(&id).await?;
            tracing::info!("etcd has room again, so its NOSPACE alarm is disarmed");
        }
        Ok(())
    }

    /// For the steps during which the member doesn't answer. Out of turn it does nothing, and the
    /// next look tries again.
    async fn in_turn(&mut self, step: Step, situation: &Situation) -> Result<()> {
        let urgency = if situation.is_full() {
            Urgency::Rescue(&situation.usage.member_id)
        } else {
            Urgency::Routine
        };
        if step == Step::Reclaim {
            tracing::warn!(
                "etcd is full at {}, so its history is being removed",
                BinaryBytes(situation.usage.size)
            );
            self.compact(situation.usage.revision).await?;
        }
        let Some(turn) = self
            .etcd
            .take_turn(&self.host.cluster.node.name, urgency)
            .await?
        else {
            return Ok(());
        };
        let outcome = match step {
            Step::Restart { limit, reserve } => self.restart(limit, reserve).await,
            _ => self.defragment().await,
        };
        self.etcd.end_turn(turn).await;
        outcome?;
        if step == Step::Reclaim {
            self.reclaimed = Some(self.etcd.usage().await?.revision);
        }
        Ok(())
    }

    async fn defragment(&mut self) -> Result<()> {
        let cluster = &self.host.cluster;
        let Usage { size, in_use, .. } = self.etcd.usage().await?;
        // etcd writes a copy, and may crash if the disk fills meanwhile.
        let disk = rustix::fs::statvfs(&cluster.etcd_data)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        ensure!(
            free > in_use,
            "defragmenting needs {} free in {}",
            BinaryBytes(in_use),
            cluster.etcd_data
        );
        let began = Instant::now();
        let outcome = Etcd::patient(&cluster.layout).await?.defragment().await;
        self.rests_until = Some(Instant::now() + PERIOD.max(began.elapsed() * REST_FACTOR));
        outcome?;
        let after = BinaryBytes(self.etcd.usage().await?.size);
        tracing::info!(
            "defragmented this node's etcd member, from {} to {after}",
            BinaryBytes(size)
        );
        Ok(())
    }

    async fn restart(&self, limit: u64, reserve: Option<Reserve>) -> Result<()> {
        let Host {
            cluster,
            supervisor,
            etcd_reserve,
            ..
        } = self.host;
        let launch = Part::Etcd
            .launch_with(
                cluster,
                Program::Upstream,
                vec![format!("--quota-backend-bytes={limit}")],
            )
            .await?;
        supervisor.replace(Part::Etcd, launch).await?;
        etcd_reserve.set(reserve);
        let reason = match reserve {
            Some(_) => format!(
                "live objects fill its quota, so it gets a reserve for deleting. {}",
                report::WAY_OUT
            ),
            None => "it is below its quota again, and needs no reserve".into(),
        };
        supervisor.journal.record(Part::Etcd, &reason);
        // The turn lasts until it is back.
        try_for(Duration::from_secs(60), || self.etcd.get("/plimsoll"))
            .await
            .map(drop)
    }
}
