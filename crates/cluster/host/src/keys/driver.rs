//! Asking for a change of keys, and watching the hosts carry it out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::Client;
use tokio::time::{Instant, sleep};

use super::holders::Holders;
use super::plan::{self, Kind, Plan};
use super::ring::Ring;
use super::state::State;
use crate::credentials;
use crate::etcd::Etcd;
use crate::layout::Layout;
use crate::rotation::Stage;
use crate::util::{joined, try_for};

const PERIOD: Duration = Duration::from_millis(250);
const MOST_HOLDERS_SHOWN: usize = 50;

pub struct Driver<'a> {
    layout: &'a Layout,
    etcd: Etcd,
    admin: Client,
    /// For each node's step.
    patience: Duration,
    say: &'a dyn Fn(String),
}

impl<'a> Driver<'a> {
    pub async fn new(
        layout: &'a Layout,
        patience: Duration,
        say: &'a dyn Fn(String),
    ) -> Result<Self> {
        ensure!(
            layout.is_lasting(),
            "a sandbox of one node keeps these keys: see its --nodes"
        );
        let (etcd, admin) = (
            Etcd::local(layout).await?,
            credentials::client(layout, "admin").await?,
        );
        Ok(Self {
            layout,
            etcd,
            admin,
            patience,
            say,
        })
    }

    /// Replaces the key, or sees a replacement through that is under way.
    pub async fn rotate(&self, kind: Kind) -> Result<()> {
        let state = try_for(self.patience, || State::load(&self.etcd)).await?;
        ensure!(
            kind != Kind::Secrets || !plan::has_own_encryption(&state.reports),
            "an API server has an --encryption-provider-config of yours, so its keys are yours to \
             replace"
        );
        // For tokens, retiring is a change of its own.
        let is_under_way = state.plan.as_ref().is_some_and(|plan| {
            plan.change
                .as_ref()
                .is_some_and(|change| change.kind == kind)
                && !plan.is_at(Kind::ServiceAccounts, Stage::Retire)
        });
        if !is_under_way {
            let (state, plan) = self.until_idle().await?;
            state.replace_plan(&self.etcd, &plan.begin(kind)).await?;
        }
        let (_, plan) = self.until_idle().await?;
        match plan
            .former_signers_since
            .filter(|_| kind == Kind::ServiceAccounts)
        {
            Some(since) => self.until_nodes_have_new_tokens(since).await,
            None => Ok(()),
        }
    }

    /// Stops accepting tokens from former keys. Returns whether there were any such keys.
    pub async fn retire(&self, force: bool) -> Result<bool> {
        let (state, plan) = self.until_idle().await?;
        let Some(since) = plan.former_signers_since else {
            return Ok(false);
        };
        let holders = self.holders(since).await?;
        let mut names = holders.names();
        if !names.is_empty() {
            let more = names.split_off(names.len().min(MOST_HOLDERS_SHOWN)).len();
            names.extend((more > 0).then(|| format!("and {more} more")));
            let list = joined(names, "\n  ");
            ensure!(
                force,
                "nothing was changed, since these may hold a token from a former key, and would \
                 lose access:\n  {list}\nRestart each pod, make each Secret anew and bring each \
                 node back, or go on with --force"
            );
            (self.say)(format!(
                "These lose any token from a former key. Restart the pods among them:\n  {list}"
            ));
        }
        holders
            .renew_secrets(&self.admin)
            .await?
            .into_iter()
            .for_each(self.say);
        state
            .replace_plan(&self.etcd, &plan.retire(Kind::ServiceAccounts))
            .await?;
        self.until_idle().await.map(|_| true)
    }

    async fn holders(&self, since: jiff::Timestamp) -> Result<Holders> {
        Holders::find(&self.etcd, &self.admin, &Ring::load(self.layout)?, since).await
    }

    /// A node that is away gets its tokens when it returns, so it is no failure.
    async fn until_nodes_have_new_tokens(&self, since: jiff::Timestamp) -> Result<()> {
        let all_have_them = || async {
            let nodes = self.holders(since).await?.nodes;
            ensure!(
                nodes.is_empty(),
                "These nodes have yet to fetch new tokens: {}",
                joined(nodes, ", ")
            );
            Ok(())
        };
        if let Err(error) = try_for(self.patience.min(Duration::from_secs(60)), all_have_them).await
        {
            (self.say)(format!("{error:#}"));
        }
        Ok(())
    }

    /// Waits until there is a plan and no change is under way, and tells of each step on the way.
    async fn until_idle(&self) -> Result<(State, Plan)> {
        let (mut progressed, mut last) = (Instant::now(), String::new());
        loop {
            let state = try_for(self.patience, || State::load(&self.etcd)).await?;
            let awaited = plan::awaited(state.plan.as_ref(), &state.reports);
            let node = awaited
                .or(state.reports.keys().next().copied())
                .context("etcd lists no members")?;
            let now = match state.plan.clone() {
                None => format!("Waiting for the node at {node} to run this version"),
                Some(Plan {
                    change: Some(change),
                    ..
                }) => {
                    format!(
                        "Stage {} of {}: the node at {node}",
                        change.stage, change.kind
                    )
                }
                Some(plan) => return Ok((state, plan)),
            };
            if now != last {
                (self.say)(now.clone());
                (progressed, last) = (Instant::now(), now);
            } else if progressed.elapsed() > self.patience {
                let members = self.etcd.survey().await.unwrap_or_default();
                let cause = match members.iter().find(|member| !member.healthy) {
                    Some(member) => {
                        format!(
                            "the node at {} is down: bring it back, or delete its Node",
                            member.address
                        )
                    }
                    None => {
                        format!(
                            "the node at {node} hasn't got further: see its log, and that it runs \
                             this version"
                        )
                    }
                };
                bail!(
                    "{cause}. The cluster is safe as it is, and goes on by itself: `plimsoll \
                     status` shows how far"
                );
            }
            sleep(PERIOD).await;
        }
    }
}
