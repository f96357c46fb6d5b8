//! The command's side of a key change: it edits the plan, and watches the hosts carry it out.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::Client;
use tokio::time::{Instant, sleep};

use super::token_holders::TokenHolders;
use crate::config::FolderLayout;
use crate::etcd::Etcd;
use crate::pki::key_ring::KeyRing;
use crate::pki::key_sets::KeyKind;
use crate::pki::kubeconfig;
use crate::state::RotationStage;
use crate::state::key_plan::{self, KeyChange, KeyPlan};
use crate::state::key_state::KeyState;
use crate::util::{joined, print_message, retry_for};

const PERIOD: Duration = Duration::from_millis(250);
const MAX_HOLDERS_SHOWN: usize = 50;

/// Runs `plimsoll certs rotate` for a key, and `plimsoll certs retire`.
pub struct KeyRotator<'a> {
    layout: &'a FolderLayout,
    etcd: Etcd,
    admin: Client,
    /// How long to wait for each node's step.
    timeout: Duration,
}

impl<'a> KeyRotator<'a> {
    pub async fn new(layout: &'a FolderLayout, timeout: Duration) -> Result<Self> {
        ensure!(
            layout.is_lasting(),
            "a sandbox of one node keeps these keys: see its --nodes"
        );
        Ok(Self {
            layout,
            etcd: Etcd::local(layout).await?,
            admin: kubeconfig::admin_client(layout).await?,
            timeout,
        })
    }

    /// Replaces the key, or waits for a replacement that is already under way.
    pub async fn rotate(&self, kind: KeyKind) -> Result<()> {
        let state = self.load_state().await?;
        ensure!(
            kind != KeyKind::Secrets || !key_plan::has_own_encryption(&state.reports),
            "an API server has an --encryption-provider-config of yours, so its keys are yours to \
             replace"
        );
        // Retiring former token keys is a separate change, and doesn't replace the key.
        let is_under_way = state.plan.as_ref().is_some_and(|plan| {
            plan.change
                .as_ref()
                .is_some_and(|change| change.kind == kind)
                && !plan.is_at(KeyKind::ServiceAccounts, RotationStage::Retire)
        });
        if !is_under_way {
            let (state, plan) = self.wait_until_idle().await?;
            state.replace_plan(&self.etcd, &plan.begin(kind)).await?;
        }
        let (_, plan) = self.wait_until_idle().await?;
        if kind == KeyKind::ServiceAccounts
            && let Some(since) = plan.former_signers_since
        {
            self.wait_for_new_node_tokens(since).await;
        }
        Ok(())
    }

    /// Stops accepting tokens from former keys. Returns whether there were any such keys.
    pub async fn retire(&self, force: bool) -> Result<bool> {
        let (state, plan) = self.wait_until_idle().await?;
        let Some(since) = plan.former_signers_since else {
            return Ok(false);
        };
        let holders = self.holders(since).await?;
        let names = holders.names();
        if !names.is_empty() {
            let list = shortened_list(names);
            ensure!(
                force,
                "nothing was changed, since these may hold a token from a former key, and would \
                 lose access:\n  {list}\nRestart each pod, make each Secret anew and bring each \
                 node back, or go on with --force"
            );
            print_message(format!(
                "These lose any token from a former key. Restart the pods among them:\n  {list}"
            ));
        }
        for refusal in holders.renew_secrets(&self.admin).await? {
            print_message(refusal);
        }
        state
            .replace_plan(&self.etcd, &plan.retire(KeyKind::ServiceAccounts))
            .await?;
        self.wait_until_idle().await?;
        Ok(true)
    }

    async fn load_state(&self) -> Result<KeyState> {
        retry_for(self.timeout, || KeyState::load(&self.etcd)).await
    }

    async fn holders(&self, since: jiff::Timestamp) -> Result<TokenHolders> {
        TokenHolders::find(&self.etcd, &self.admin, &KeyRing::load(self.layout)?, since).await
    }

    /// A node that is away gets its tokens when it returns, so it is only reported.
    async fn wait_for_new_node_tokens(&self, since: jiff::Timestamp) {
        let all_have_them = || async {
            let nodes = self.holders(since).await?.nodes;
            ensure!(
                nodes.is_empty(),
                "These nodes have yet to fetch new tokens: {}",
                joined(nodes, ", ")
            );
            Ok(())
        };
        let limit = self.timeout.min(Duration::from_secs(60));
        if let Err(error) = retry_for(limit, all_have_them).await {
            print_message(format!("{error:#}"));
        }
    }

    /// Waits until there is a plan and no change is under way, and prints each step on the way.
    async fn wait_until_idle(&self) -> Result<(KeyState, KeyPlan)> {
        let mut progressed = Instant::now();
        let mut last_message = String::new();
        loop {
            let state = self.load_state().await?;
            let awaited = key_plan::awaited(state.plan.as_ref(), &state.reports);
            let first = state.reports.keys().next().copied();
            let node = awaited.or(first).context("etcd lists no members")?;
            let message = match state.plan.clone() {
                None => format!("Waiting for the node at {node} to run this version"),
                Some(plan) => match &plan.change {
                    Some(KeyChange { stage, kind, .. }) => {
                        format!("Stage {stage} of {kind}: the node at {node}")
                    }
                    None => return Ok((state, plan)),
                },
            };
            if message != last_message {
                print_message(&message);
                progressed = Instant::now();
                last_message = message;
            } else if progressed.elapsed() > self.timeout {
                let cause = self.why_stuck(node).await;
                bail!(
                    "{cause}. The cluster is safe as it is, and goes on by itself: `plimsoll \
                     status` shows how far"
                );
            }
            sleep(PERIOD).await;
        }
    }

    async fn why_stuck(&self, awaited: IpAddr) -> String {
        match self.etcd.first_unhealthy_member().await {
            Ok(Some(member)) => format!(
                "the node at {} is down: bring it back, or delete its Node",
                member.address
            ),
            _ => format!(
                "the node at {awaited} hasn't got further: see its log, and that it runs this \
                 version"
            ),
        }
    }
}

fn shortened_list(mut names: Vec<String>) -> String {
    if names.len() > MAX_HOLDERS_SHOWN {
        let more = names.split_off(MAX_HOLDERS_SHOWN).len();
        names.push(format!("and {more} more"));
    }
    names.join("\n  ")
}
