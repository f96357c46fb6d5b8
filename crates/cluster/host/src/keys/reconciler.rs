//! A control-plane node's side of a key change: applying the plan, and moving it from stage to
//! stage.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use plimsoll_api::Client;
use plimsoll_base::Backoff;
use tokio::time::{Instant, sleep};

use super::token_holders::TokenHolders;
use super::{exchange, secrets};
use crate::config::{ExtraArgs, HostConfig, Part, Program};
use crate::etcd::{Etcd, history};
use crate::host::Host;
use crate::parts::health;
use crate::pki::key_ring::KeyRing;
use crate::pki::key_sets::{KeyKind, KeySets};
use crate::pki::kubeconfig;
use crate::state::ca_progress::CaRotation;
use crate::state::key_plan::{self, KeyAction, KeyPlan, NodeReport};
use crate::state::key_state::KeyState;
use crate::state::{RotationStage, cluster_info, node_records};
use crate::util::retry_forever;

const IDLE_PERIOD: Duration = Duration::from_secs(3);
const BUSY_PERIOD: Duration = Duration::from_millis(500);
/// Finding the holders of former tokens lists every pod, so it is done only this often.
const HOLDERS_PERIOD: Duration = Duration::from_secs(3600);
/// A former signing key is accepted for at least this long, for tokens that we can't find, such as
/// those of `kubectl create token`.
const MIN_ACCEPTED: SignedDuration = SignedDuration::from_hours(24);

/// Applies the plan before the API server starts. The keys may have changed since this node joined
/// or last ran.
pub async fn prepare(host: &Host) -> Result<()> {
    show_in_status(host, apply_plan(&host.config).await)
}

/// Passes an outcome through, and keeps any error for `plimsoll status`.
fn show_in_status<T>(host: &Host, outcome: Result<T>) -> Result<T> {
    host.key_error
        .replace(outcome.as_ref().err().map(|error| format!("{error:#}")));
    outcome
}

async fn apply_plan(config: &HostConfig) -> Result<()> {
    let layout = &config.layout;
    let etcd = Etcd::local(layout).await?;
    let mut ring = KeyRing::load(layout)?;
    let state = KeyState::load(&etcd).await?;
    match &state.plan {
        Some(plan) => {
            let fetched = exchange::fetch_missing(config, &state, plan, &mut ring).await;
            if let Some(name) = plan.needed().find(|&name| !ring.has(name)) {
                fetched?;
                bail!(
                    "no control-plane node has the key {name}: put pki/keys.json back, or restore \
                     a snapshot"
                );
            }
            ring.apply(&plan.key_sets);
            if ring.key_sets != plan.key_sets {
                // We lack a pending key. An earlier node with this address may have reported the
                // step that this node has yet to take, so the report is reset.
                state
                    .store_report(&etcd, config.node.ipv4.node, report(0))
                    .await?;
            }
        }
        // Only a new cluster has a key for Secrets before it has a plan. It has nothing to migrate
        // from an earlier version.
        None if ring.key_sets.secrets.active.is_some() => {
            let rotation_key = cluster_info::etcd_key(cluster_info::ROTATION);
            etcd.create(&rotation_key, &CaRotation::default()).await?;
            state
                .replace_plan(&etcd, &KeyPlan::first(ring.key_sets.clone()))
                .await?;
        }
        None => {}
    }
    ring.save(layout)
}

/// This node's report, once it has taken `step`.
fn report(step: u64) -> NodeReport {
    let given = ExtraArgs::from_environment(Part::Apiserver);
    NodeReport {
        step,
        has_own_encryption: given.has("encryption-provider-config"),
    }
}

/// Follows the plan for as long as it is polled.
pub async fn run(host: &Host) {
    let mut reconciler =
        retry_forever("look after the cluster's keys", || KeyReconciler::new(host)).await;
    let mut backoff = Backoff::new(BUSY_PERIOD, Duration::from_secs(30));
    loop {
        match show_in_status(host, reconciler.reconcile().await) {
            Ok(period) => {
                backoff.reset();
                sleep(period).await;
            }
            Err(error) => {
                tracing::warn!("cannot look after the cluster's keys: {error:#}");
                backoff.wait().await;
            }
        }
    }
}

struct KeyReconciler<'a> {
    host: &'a Host,
    etcd: Etcd,
    admin: Client,
    /// The keys that this node's API server was started with.
    serving: KeySets,
    last_holder_search: Option<Instant>,
}

impl<'a> KeyReconciler<'a> {
    async fn new(host: &'a Host) -> Result<Self> {
        let layout = &host.config.layout;
        health::wait_until_healthy(&host.config, Part::Apiserver).await?;
        Ok(Self {
            host,
            etcd: Etcd::local(layout).await?,
            admin: kubeconfig::admin_client(layout).await?,
            serving: KeyRing::load(layout)?.key_sets,
            last_holder_search: None,
        })
    }

    /// Takes at most one action, which is safe to repeat. Returns how long to wait before the next.
    async fn reconcile(&mut self) -> Result<Duration> {
        let own = self.host.config.node.ipv4.node;
        let state = KeyState::load(&self.etcd).await?;
        let step = state.report_of(own).unwrap_or_default().step;
        state.store_report(&self.etcd, own, report(step)).await?;

        let plan = state.plan.as_ref();
        match (key_plan::next_action(plan, &state.reports, own), plan) {
            (KeyAction::MakePlan, _) => self.make_plan(&state).await?,
            (KeyAction::TakeStep, Some(plan)) => self.take_step(&state, plan).await?,
            (KeyAction::Advance, Some(plan)) => self.advance(&state, plan).await?,
            (KeyAction::BeginEncrypting, Some(plan)) => {
                tracing::info!(
                    "every control-plane node can read encrypted Secrets, so encrypting them begins"
                );
                state
                    .replace_plan(&self.etcd, &plan.begin(KeyKind::Secrets))
                    .await?;
            }
            (KeyAction::ConsiderRetiring, Some(plan)) => {
                self.retire_if_unused(&state, plan).await?;
                return Ok(IDLE_PERIOD);
            }
            _ if plan.is_none_or(|plan| plan.change.is_none()) => return Ok(IDLE_PERIOD),
            _ => {}
        }
        Ok(BUSY_PERIOD)
    }

    /// Writes the first plan of an upgraded cluster.
    ///
    /// Until the plan exists the ConfigMaps are authoritative, and afterwards only etcd is. So
    /// their values are copied into etcd first.
    async fn make_plan(&self, state: &KeyState) -> Result<()> {
        let layout = &self.host.config.layout;
        exchange::ensure_all_are_upgraded(&self.host.config, state).await?;
        node_records::migrate(&self.etcd, &self.admin).await?;
        cluster_info::migrate(layout, &self.etcd, &self.admin).await?;
        state
            .replace_plan(&self.etcd, &KeyPlan::first(KeyRing::load(layout)?.key_sets))
            .await
    }

    /// Applies the plan on this node, and reports that it has.
    async fn take_step(&mut self, state: &KeyState, plan: &KeyPlan) -> Result<()> {
        let config = &self.host.config;
        let mut ring = KeyRing::load(&config.layout)?;
        exchange::fetch_missing(config, state, plan, &mut ring).await?;
        if let Some(change) = plan.pending_change()
            && !change.key.as_ref().is_some_and(|name| ring.has(name))
        {
            // No node has the new key, so we generate it. It is saved before the plan names it.
            let name = ring.generate(change.kind)?;
            ring.save(&config.layout)?;
            return state
                .replace_plan(&self.etcd, &plan.with_new_key(&name))
                .await;
        }
        for name in plan.key_sets.names() {
            ring.key(name)?;
        }
        ring.apply(&plan.key_sets);
        ring.save(&config.layout)?;
        if !self.serving.satisfies(&plan.key_sets) {
            if !self.host.ready.get() {
                return Ok(());
            }
            self.restart_for(plan).await?;
        }
        if plan.is_at(KeyKind::Secrets, RotationStage::Retire) {
            self.erase_former_secrets(plan)
                .await
                .context("cannot erase the Secrets' former form from etcd's files")?;
        }
        state
            .store_report(&self.etcd, config.node.ipv4.node, report(plan.step))
            .await
    }

    async fn ensure_members_are_healthy(&self) -> Result<()> {
        if let Some(member) = self.etcd.first_unhealthy_member().await? {
            bail!(
                "the change waits for the etcd member at {}, which isn't healthy",
                member.address
            );
        }
        Ok(())
    }

    /// Restarts the parts that read the keys only at start.
    async fn restart_for(&mut self, plan: &KeyPlan) -> Result<()> {
        let _no_other_restart = self.host.restart_lock.lock().await;
        self.ensure_members_are_healthy().await?;
        let mut parts = vec![Part::Apiserver];
        // Our controllers need no restart, since they read the key for each token that they sign.
        let signer_changes =
            self.serving.service_accounts.active != plan.key_sets.service_accounts.active;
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
        self.serving = plan.key_sets.clone();
        Ok(())
    }

    /// Erases the Secrets' earlier versions, which linger in etcd's history, in the free pages of
    /// its database, and in its WAL.
    async fn erase_former_secrets(&self, plan: &KeyPlan) -> Result<()> {
        self.ensure_members_are_healthy().await?;
        self.etcd
            .purge_wal(&self.host.config.etcd_data, plan.stale_log_index)
            .await?;
        history::erase(&self.host.config.layout).await
    }

    /// Does the cluster-wide work that ends a stage, and moves the plan on.
    async fn advance(&self, state: &KeyState, plan: &KeyPlan) -> Result<()> {
        let layout = &self.host.config.layout;
        if plan.is_at(KeyKind::Secrets, RotationStage::Sign) {
            let key = plan
                .key_sets
                .secrets
                .active
                .as_deref()
                .context("the plan names no key for Secrets")?;
            secrets::rewrite_all(&self.etcd, &self.admin, key).await?;
            // An unfinished rotation's authorities may be sealed in etcd with a former key.
            let (rotation, _) =
                cluster_info::load_rotation(layout, &self.etcd, &self.admin).await?;
            ensure!(
                !rotation.unfinished,
                "the former key stays until `plimsoll certs rotate --ca` is finished"
            );
        }
        if plan.is_at(KeyKind::ServiceAccounts, RotationStage::Sign) {
            cluster_info::set(
                layout,
                &self.admin,
                cluster_info::TOKEN_KEY,
                &plan.key_sets.service_accounts.active,
            )
            .await?;
        }
        let next = plan.advance(Timestamp::now(), self.etcd.log_index().await?);
        state.replace_plan(&self.etcd, &next).await
    }

    /// Retires the former signing keys, once they are old enough and nothing holds their tokens.
    async fn retire_if_unused(&mut self, state: &KeyState, plan: &KeyPlan) -> Result<()> {
        let is_due = |since: &Timestamp| Timestamp::now().duration_since(*since) >= MIN_ACCEPTED;
        let Some(since) = plan.former_signers_since.filter(is_due) else {
            return Ok(());
        };
        if self
            .last_holder_search
            .is_some_and(|last| last.elapsed() < HOLDERS_PERIOD)
        {
            return Ok(());
        }
        let ring = KeyRing::load(&self.host.config.layout)?;
        let holders = TokenHolders::find(&self.etcd, &self.admin, &ring, since)
            .await?
            .names();
        self.last_holder_search = Some(Instant::now());
        if holders.is_empty() {
            tracing::info!(
                "nothing holds a token from the former key any more, so that is retired"
            );
            state
                .replace_plan(&self.etcd, &plan.retire(KeyKind::ServiceAccounts))
                .await?;
        }
        Ok(())
    }
}
