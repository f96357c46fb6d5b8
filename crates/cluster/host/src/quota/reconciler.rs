//! The loop that measures this node's etcd member, and compacts, defragments or restarts it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use tokio::time::{Instant, sleep};

use super::plan::{QuotaAction, QuotaState};
use super::status;
use crate::config::{Part, Program};
use crate::etcd::{Availability, DatabaseUsage, Etcd, LockUrgency, QuotaReserve};
use crate::host::Host;
use crate::parts::PartCommand;
use crate::util::retry_for;

const PERIOD: Duration = Duration::from_secs(5);
const PERIOD_WHEN_FULL: Duration = Duration::from_secs(1);
/// Unless etcd is full, this much history is kept. Without it, paginated lists would fail and every
/// lagging watch would have to list again, just when the cluster is busiest.
const KEPT_HISTORY: Duration = Duration::from_secs(60);
/// After defragmenting, a member rests for this many times as long. So it spends at most a fifth of
/// its time on that.
const REST_FACTOR: u32 = 4;

/// Runs for as long as it is polled.
pub async fn run(host: &Host) -> Result<()> {
    let etcd = Etcd::local(&host.config.layout).await?;
    let mut reconciler = QuotaReconciler {
        host,
        etcd,
        known_limit: None,
        revisions: VecDeque::new(),
        compacted: 0,
        reclaimed: None,
        rests_until: None,
    };
    loop {
        let pause = reconciler.reconcile().await.unwrap_or_else(|error| {
            tracing::warn!("cannot keep etcd below its quota: {error:#}");
            PERIOD
        });
        sleep(pause).await;
    }
}

struct QuotaReconciler<'a> {
    host: &'a Host,
    etcd: Etcd,
    known_limit: Option<ProcessLimit>,
    /// The revision at each pass, back to the newest one that is older than [`KEPT_HISTORY`].
    revisions: VecDeque<(Instant, u64)>,
    /// The revision that we last compacted to.
    compacted: u64,
    /// The revision just after the last [`QuotaAction::Reclaim`].
    reclaimed: Option<u64>,
    rests_until: Option<Instant>,
}

/// The quota that one etcd process runs with.
#[derive(Clone, Copy)]
struct ProcessLimit {
    pid: u32,
    limit: Option<u64>,
}

impl QuotaReconciler<'_> {
    /// Takes one action, and returns how long to wait before the next.
    async fn reconcile(&mut self) -> Result<Duration> {
        let parts = self.host.supervisor.status();
        let pid = parts.get(&Part::Etcd).and_then(|status| status.pid);
        // A member that doesn't answer is reported by the supervisor and by `status`, so no error
        // is logged here.
        let (Some(pid), Ok(usage)) = (pid, self.etcd.usage().await) else {
            return Ok(PERIOD_WHEN_FULL);
        };
        if usage.is_learner || usage.corrupt {
            return Ok(PERIOD);
        }
        let old_revision = self.record_revision(usage.revision);
        let state = QuotaState {
            limit: self.limit(pid).await?.unwrap_or(u64::MAX),
            reserve: self.host.etcd_reserve.get(),
            has_old_history: old_revision > self.compacted,
            is_reclaimed: self.reclaimed == Some(usage.revision),
            is_rested: self.rests_until.is_none_or(|end| end <= Instant::now()),
            usage,
        };
        match state.next_action() {
            QuotaAction::Wait => {}
            QuotaAction::CompactOldHistory => self.compact(old_revision).await?,
            QuotaAction::Disarm => self.disarm(&state.usage.member_id).await?,
            action => self.act_with_lock(action, &state).await?,
        }
        Ok(if state.is_full() {
            PERIOD_WHEN_FULL
        } else {
            PERIOD
        })
    }

    /// Records the current revision. Returns the newest one that is older than [`KEPT_HISTORY`], or
    /// 0.
    fn record_revision(&mut self, revision: u64) -> u64 {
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

    /// The quota of the etcd process `pid`, which is read once for each process.
    async fn limit(&mut self, pid: u32) -> Result<Option<u64>> {
        if let Some(known) = self.known_limit
            && known.pid == pid
        {
            return Ok(known.limit);
        }
        let limit = self.etcd.quota().await?;
        self.known_limit = Some(ProcessLimit { pid, limit });
        // If someone else has restarted etcd, it runs without the reserve.
        let reserve = self.host.etcd_reserve.get();
        if reserve.is_some_and(|reserve| limit < Some(reserve.ceiling)) {
            self.host.etcd_reserve.set(None);
        }
        Ok(limit)
    }

    async fn compact(&mut self, revision: u64) -> Result<()> {
        let etcd = Etcd::for_maintenance(&self.host.config.layout).await?;
        etcd.compact(revision).await?;
        self.compacted = revision;
        Ok(())
    }

    /// Disarms our own member's alarm. Another member's is left to its own host, unless that member
    /// is down or was removed.
    async fn disarm(&self, own_id: &str) -> Result<()> {
        let voters = self.etcd.voters().await?;
        for id in self.etcd.members_out_of_space().await? {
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

    /// Takes an action during which the member doesn't answer. If it can't get the maintenance
    /// lock, the next pass tries again.
    async fn act_with_lock(&mut self, action: QuotaAction, state: &QuotaState) -> Result<()> {
        let urgency = if state.is_full() {
            LockUrgency::Rescue(&state.usage.member_id)
        } else {
            LockUrgency::Routine
        };
        if action == QuotaAction::Reclaim {
            tracing::warn!(
                "etcd is full at {}, so its history is being removed",
                BinaryBytes(state.usage.size)
            );
            self.compact(state.usage.revision).await?;
        }
        let holder = &self.host.config.node.name;
        let Some(lock) = self.etcd.try_lock(holder, urgency).await? else {
            return Ok(());
        };
        let outcome = match action {
            QuotaAction::Restart { limit, reserve } => self.restart(limit, reserve).await,
            _ => self.defragment().await,
        };
        self.etcd.unlock(lock).await;
        outcome?;
        if action == QuotaAction::Reclaim {
            self.reclaimed = Some(self.etcd.usage().await?.revision);
        }
        Ok(())
    }

    async fn defragment(&mut self) -> Result<()> {
        let config = &self.host.config;
        let DatabaseUsage { size, in_use, .. } = self.etcd.usage().await?;
        // etcd writes a copy, and may crash if the disk fills meanwhile.
        let disk = rustix::fs::statvfs(&config.etcd_data)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        ensure!(
            free > in_use,
            "defragmenting needs {} free in {}",
            BinaryBytes(in_use),
            config.etcd_data
        );
        let began = Instant::now();
        let outcome = Etcd::for_maintenance(&config.layout)
            .await?
            .defragment()
            .await;
        self.rests_until = Some(Instant::now() + PERIOD.max(began.elapsed() * REST_FACTOR));
        outcome?;
        let after = BinaryBytes(self.etcd.usage().await?.size);
        tracing::info!(
            "defragmented this node's etcd member, from {} to {after}",
            BinaryBytes(size)
        );
        Ok(())
    }

    async fn restart(&self, limit: u64, reserve: Option<QuotaReserve>) -> Result<()> {
        let Host {
            config,
            supervisor,
            etcd_reserve,
            ..
        } = self.host;
        let args = vec![format!("--quota-backend-bytes={limit}")];
        let command = PartCommand::with_args(config, Part::Etcd, Program::Upstream, args).await?;
        supervisor.replace(Part::Etcd, command).await?;
        etcd_reserve.set(reserve);
        let reason = match reserve {
            Some(_) => format!(
                "live objects fill its quota, so it gets a reserve for deleting. {}",
                status::ADVICE
            ),
            None => "it is below its quota again, and needs no reserve".into(),
        };
        supervisor.restart_log.record(Part::Etcd, &reason);
        // The lock is held until the member is back.
        retry_for(Duration::from_secs(60), || self.etcd.ensure_quorum()).await
    }
}
