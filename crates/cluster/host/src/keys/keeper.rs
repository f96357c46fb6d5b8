//! A control-plane node's part in the plan: following it, and carrying a change from stage to
//! stage.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use plimsoll_api::Client;
use plimsoll_base::Backoff;
use tokio::time::{Instant, sleep};

use super::holders::{Holders, LEAST_ACCEPTED};
use super::plan::{self, Kind, Next, Plan, Report, Uses};
use super::ring::Ring;
use super::state::State;
use super::{exchange, secrets};
use crate::cluster::Cluster;
use crate::credentials;
use crate::etcd::{Etcd, history};
use crate::host::Host;
use crate::objects::{records, shared};
use crate::parts::{ExtraArgs, Part, Program, health};
use crate::rotation::{Rotation, Stage};
use crate::util::persist;

const IDLE_PERIOD: Duration = Duration::from_secs(3);
const BUSY_PERIOD: Duration = Duration::from_millis(500);
/// Looking for holders of former tokens lists every pod.
const HOLDERS_PERIOD: Duration = Duration::from_secs(3600);

/// Takes up the plan before the API server starts. The keys may have changed since this node joined
/// or last ran.
pub async fn prepare(host: &Host) -> Result<()> {
    show_in_status(host, take_up_plan(&host.cluster).await)
}

fn show_in_status<T>(host: &Host, outcome: Result<T>) -> Result<T> {
    host.key_trouble
        .replace(outcome.as_ref().err().map(|error| format!("{error:#}")));
    outcome
}

async fn take_up_plan(cluster: &Cluster) -> Result<()> {
    let (layout, own) = (&cluster.layout, cluster.node.ipv4.node);
    let (etcd, mut ring) = (Etcd::local(layout).await?, Ring::load(layout)?);
    let state = State::load(&etcd).await?;
    match &state.plan {
        Some(plan) => {
            let gathered = exchange::gather(cluster, &state, plan, &mut ring).await;
            if let Some(name) = plan.needed().find(|&name| !ring.keys.contains_key(name)) {
                gathered?;
                bail!(
                    "no control-plane node has the key {name}: put pki/keys.json back, or restore \
                     a snapshot"
                );
            }
            ring.follow(&plan.uses);
            if ring.uses != plan.uses {
                // An earlier node with this address may have reported the step that this one has
                // yet to take.
                state.report(&etcd, own, report(0)).await?;
            }
        }
        // Only a new cluster has a key for Secrets before it has a plan. It has no past to take
        // over.
        None if ring.uses.secrets.active.is_some() => {
            etcd.create(
                &shared::etcd_key(shared::ROTATION),
                &serde_json::to_vec(&Rotation::default())?,
            )
            .await?;
            state
                .replace_plan(&etcd, &Plan::first(ring.uses.clone()))
                .await?;
        }
        None => {}
    }
    ring.save(layout)
}

fn report(step: u64) -> Report {
    Report {
        step,
        has_own_encryption: ExtraArgs::from_environment(Part::Apiserver)
            .has("encryption-provider-config"),
    }
}

/// Runs for as long as it is polled. `restarting` is held while it restarts parts.
pub async fn run(host: &Host, restarting: &tokio::sync::Mutex<()>) {
    let (cluster, layout) = (&host.cluster, &host.cluster.layout);
    let mut keeper = persist("look after the cluster's keys", || async {
        health::answers(cluster, Part::Apiserver).await?;
        let (etcd, admin) = (
            Etcd::local(layout).await?,
            credentials::client(layout, "admin").await?,
        );
        Ok(Keeper {
            host,
            restarting,
            etcd,
            admin,
            serving: Ring::load(layout)?.uses,
            sought_holders: None,
        })
    })
    .await;
    let mut pauses = Backoff::new(BUSY_PERIOD, Duration::from_secs(30));
    loop {
        match show_in_status(host, keeper.look().await) {
            Ok(period) => {
                pauses.reset();
                sleep(period).await;
            }
            Err(error) => {
                tracing::warn!("cannot look after the cluster's keys: {error:#}");
                pauses.wait().await;
            }
        }
    }
}

struct Keeper<'a> {
    host: &'a Host,
    restarting: &'a tokio::sync::Mutex<()>,
    etcd: Etcd,
    admin: Client,
    /// The keys that this node's API server was started with.
    serving: Uses,
    sought_holders: Option<Instant>,
}

impl Keeper<'_> {
    /// Makes at most one move, which can be made twice. Returns when to look again.
    async fn look(&mut self) -> Result<Duration> {
        let (own, state) = (
            self.host.cluster.node.ipv4.node,
            State::load(&self.etcd).await?,
        );
        state
            .report(
                &self.etcd,
                own,
                report(state.report_of(own).unwrap_or_default().step),
            )
            .await?;
        match (
            plan::next(state.plan.as_ref(), &state.reports, own),
            &state.plan,
        ) {
            (Next::MakePlan, _) => self.make_plan(&state).await?,
            (Next::TakeStep, Some(plan)) => self.take_step(&state, plan).await?,
            (Next::Advance, Some(plan)) => self.advance(&state, plan).await?,
            (Next::BeginEncrypting, Some(plan)) => {
                tracing::info!(
                    "every control-plane node can read encrypted Secrets, so encrypting them \
                     begins"
                );
                state
                    .replace_plan(&self.etcd, &plan.begin(Kind::Secrets))
                    .await?;
            }
            (Next::ConsiderRetiring, Some(plan)) => {
                return self
                    .retire_if_unused(&state, plan)
                    .await
                    .map(|()| IDLE_PERIOD);
            }
            (_, plan) if plan.as_ref().is_none_or(|plan| plan.change.is_none()) => {
                return Ok(IDLE_PERIOD);
            }
            _ => {}
        }
        Ok(BUSY_PERIOD)
    }

    /// Until now some node obeyed the ConfigMaps, so they are what counts. From now on only etcd's
    /// values do.
    async fn make_plan(&self, state: &State) -> Result<()> {
        let layout = &self.host.cluster.layout;
        exchange::ensure_all_are_upgraded(&self.host.cluster, state).await?;
        records::take_over(&self.etcd, &self.admin).await?;
        shared::take_over(layout, &self.etcd, &self.admin).await?;
        state
            .replace_plan(&self.etcd, &Plan::first(Ring::load(layout)?.uses))
            .await
    }

    async fn take_step(&mut self, state: &State, plan: &Plan) -> Result<()> {
        let (cluster, layout) = (&self.host.cluster, &self.host.cluster.layout);
        let mut ring = Ring::load(layout)?;
        exchange::gather(cluster, state, plan, &mut ring).await?;
        if let Some(change) = plan
            .untried()
            .filter(|it| it.key.as_ref().is_none_or(|name| ring.key(name).is_err()))
        {
            let name = ring.generate(change.kind)?;
            ring.save(layout)?;
            return state.replace_plan(&self.etcd, &plan.offer(&name)).await;
        }
        plan.uses
            .names()
            .try_for_each(|name| ring.key(name).map(drop))?;
        ring.follow(&plan.uses);
        ring.save(layout)?;
        if !self.serving.will_do_for(&plan.uses) {
            if !self.host.ready.get() {
                return Ok(());
            }
            self.restart_for(plan).await?;
        }
        if plan.is_at(Kind::Secrets, Stage::Retire) {
            self.erase_former_secrets(plan)
                .await
                .context("cannot erase the Secrets' former form from etcd's files")?;
        }
        state
            .report(&self.etcd, cluster.node.ipv4.node, report(plan.step))
            .await
    }

    async fn all_members_are_healthy(&self) -> Result<()> {
        match self
            .etcd
            .survey()
            .await?
            .iter()
            .find(|member| !member.healthy)
        {
            Some(member) => bail!(
                "the change waits for the etcd member at {}, which isn't healthy",
                member.address
            ),
            None => Ok(()),
        }
    }

    async fn restart_for(&mut self, plan: &Plan) -> Result<()> {
        let _alone = self.restarting.lock().await;
        self.all_members_are_healthy().await?;
        let mut parts = vec![Part::Apiserver];
        // Ours read the key for each token that they sign.
        let signer_changes =
            self.serving.service_accounts.active != plan.uses.service_accounts.active;
        if signer_changes && self.host.supervisor.program(Part::Controllers)? == Program::Upstream {
            parts.push(Part::Controllers);
        }
        let cause = match &plan.change {
            Some(change) => format!("{} is changing (stage {})", change.kind, change.stage),
            None => "the cluster's keys have changed".into(),
        };
        self.host
            .restart(&parts, &format!("{cause}, and it reads keys only at start"))
            .await?;
        self.serving = plan.uses.clone();
        Ok(())
    }

    /// They linger in etcd's history, in the free pages of its database, and in its log.
    async fn erase_former_secrets(&self, plan: &Plan) -> Result<()> {
        self.all_members_are_healthy().await?;
        self.etcd
            .forget_log(&self.host.cluster.etcd_data, plan.stale_log_index)
            .await?;
        history::erase(&self.host.cluster.layout).await
    }

    async fn advance(&self, state: &State, plan: &Plan) -> Result<()> {
        let layout = &self.host.cluster.layout;
        if plan.is_at(Kind::Secrets, Stage::Sign) {
            let key = plan
                .uses
                .secrets
                .active
                .as_deref()
                .context("the plan names no key for Secrets")?;
            secrets::rewrite_all(&self.etcd, &self.admin, key).await?;
            // The new authorities may wait in etcd under a former key.
            let (rotation, _) = Rotation::load(&self.etcd, &self.admin, layout).await?;
            ensure!(
                !rotation.unfinished,
                "the former key stays until `plimsoll certs rotate --ca` is finished"
            );
        }
        if plan.is_at(Kind::ServiceAccounts, Stage::Sign) {
            shared::set(
                layout,
                &self.admin,
                shared::TOKEN_KEY,
                &plan.uses.service_accounts.active,
            )
            .await?;
        }
        state
            .replace_plan(
                &self.etcd,
                &plan.advance(Timestamp::now(), self.etcd.log_index().await?),
            )
            .await
    }

    async fn retire_if_unused(&mut self, state: &State, plan: &Plan) -> Result<()> {
        let is_due = |since: &Timestamp| Timestamp::now().duration_since(*since) >= LEAST_ACCEPTED;
        let Some(since) = plan.former_signers_since.filter(is_due) else {
            return Ok(());
        };
        if self
            .sought_holders
            .is_some_and(|last| last.elapsed() < HOLDERS_PERIOD)
        {
            return Ok(());
        }
        let ring = Ring::load(&self.host.cluster.layout)?;
        let holders = Holders::find(&self.etcd, &self.admin, &ring, since)
            .await?
            .names();
        self.sought_holders = Some(Instant::now());
        if holders.is_empty() {
            tracing::info!(
                "nothing holds a token from the former key any more, so that is retired"
            );
            state
                .replace_plan(&self.etcd, &plan.retire(Kind::ServiceAccounts))
                .await?;
        }
        Ok(())
    }
}
