//! A control-plane node's etcd member: adding it, promoting it and removing it, and monitoring the
//! others.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_api::Client;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::api::node_path;
use crate::config::{HostConfig, Part, etcd_peer_url};
use crate::etcd::{Etcd, EtcdMember};
use crate::objects::quorum_guard;
use crate::parts::health;
use crate::state::{cluster_info, node_records};
use crate::util::{exists, joined, now};

const PERIOD: Duration = Duration::from_secs(2);
/// How often the quorum guard and the list of servers are written even if nothing has changed.
const RESYNC: Duration = Duration::from_secs(300);
/// A member counts as down after this many failed checks in a row.
const FAILURES: u32 = 2;

/// The control-plane nodes other than this one.
pub fn other_servers(config: &HostConfig, servers: &[IpAddr]) -> Vec<IpAddr> {
    servers
        .iter()
        .copied()
        .filter(|&server| server != config.node.ipv4.node)
        .collect()
}

/// Gets this node's member ready to start, and returns the extra flags for that start.
///
/// A member that has data needs none. One that has no data is added to the others as a learner.
/// Only a node that knows no other and never had data starts a new cluster, because an empty
/// cluster in place of the real one would end every pod.
pub async fn prepare(
    config: &HostConfig,
    others: &[IpAddr],
    had_data: bool,
) -> Result<Vec<String>> {
    let data = format!("{}/member", config.etcd_data);
    if exists(&format!("{data}/wal")) {
        return Ok(vec![]);
    }
    ensure!(
        !had_data || !others.is_empty(),
        "{data}/wal is gone: put it back, or use `plimsoll snapshot restore`"
    );
    if exists(&data) {
        // What is left may hold the last copy of something, so it is kept.
        std::fs::rename(&data, format!("{data}.{}", now()))?;
    }
    if others.is_empty() {
        return Ok(vec!["--initial-cluster-state=new".into()]);
    }

    let etcd = Etcd::any(&config.layout, others).await?;
    let own = config.node.ipv4.node;
    match etcd.member_at(own).await? {
        // An earlier attempt added it, and it has never started.
        Some(member) if member.name.is_empty() => {}
        Some(member) => {
            tracing::warn!("this node's etcd data is gone, so it enters as a new member");
            etcd.remove(&member).await?;
            etcd.add_learner(own).await?;
        }
        None => etcd.add_learner(own).await?,
    }
    let entry = |member: &EtcdMember| {
        let name = if member.address == own {
            &config.node.name
        } else {
            &member.name
        };
        format!("{name}={}", etcd_peer_url(member.address))
    };
    let all = joined(etcd.members().await?.iter().map(entry), ",");
    Ok(vec![format!("--initial-cluster={all}")])
}

/// Gives this node's member its vote, if it is still a learner.
pub async fn promote(config: &HostConfig, others: &[IpAddr]) -> Result<()> {
    let address = config.node.ipv4.node;
    // Our own member is tried first, and answers only if it already has its vote.
    let etcd = Etcd::any(&config.layout, &[&[address], others].concat()).await?;
    let own = etcd.member_at(address).await?;
    let own = own.context("it was removed from etcd: run `plimsoll down`, and join again")?;
    if own.learner {
        etcd.promote(&own).await?;
        tracing::info!("this node's etcd member has caught up, and has a vote now");
    }
    Ok(())
}

/// Removes this node's member, if it is still one.
pub async fn leave(config: &HostConfig, others: &[IpAddr]) -> Result<()> {
    let etcd = Etcd::any(&config.layout, others).await?;
    match etcd.member_at(config.node.ipv4.node).await? {
        Some(own) => etcd.remove(&own).await,
        None => Ok(()),
    }
}

/// Keeps the list of servers and the quorum guard in step with the members, and removes members
/// whose node is gone.
///
/// Every control-plane node runs this. It needs no leader, since all nodes write the same.
pub async fn monitor(config: &HostConfig, client: &Client) -> Result<()> {
    health::wait_until_healthy(config, Part::Apiserver).await?;
    let mut monitor = MemberMonitor {
        config,
        client,
        etcd: Etcd::local(&config.layout).await?,
        published: None,
        failures: HashMap::new(),
    };
    loop {
        if let Err(error) = monitor.reconcile().await {
            tracing::warn!("cannot look after etcd's members: {error:#}");
        }
        sleep(PERIOD).await;
    }
}

struct MemberMonitor<'a> {
    config: &'a HostConfig,
    client: &'a Client,
    etcd: Etcd,
    /// The voters that were last published, and when.
    published: Option<(Vec<IpAddr>, Instant)>,
    /// How many checks in a row each unhealthy member has failed.
    failures: HashMap<IpAddr, u32>,
}

impl MemberMonitor<'_> {
    async fn reconcile(&mut self) -> Result<()> {
        let members = self.etcd.members_with_health().await?;
        let earlier_failures = std::mem::take(&mut self.failures);
        // If our own member is unhealthy, we may be the one that is cut off, and then know nothing
        // of the others.
        let own = self.config.node.ipv4.node;
        if !members
            .iter()
            .any(|member| member.healthy && member.address == own)
        {
            return Ok(());
        }
        let unhealthy: Vec<_> = members.iter().filter(|member| !member.healthy).collect();
        for member in &unhealthy {
            let earlier = earlier_failures.get(&member.address).unwrap_or(&0);
            self.failures.insert(member.address, earlier + 1);
        }
        self.publish_voters(&members).await?;
        for member in unhealthy {
            if self.failures[&member.address] >= FAILURES {
                quorum_guard::mark_unready(self.client, &member.name).await?;
                self.remove_if_node_is_deleted(member).await?;
            }
        }
        Ok(())
    }

    async fn publish_voters(&mut self, members: &[EtcdMember]) -> Result<()> {
        let voters: Vec<_> = members
            .iter()
            .filter(|member| !member.learner)
            .map(|member| member.address)
            .collect();
        if let Some((published, time)) = &self.published
            && *published == voters
            && time.elapsed() <= RESYNC
        {
            return Ok(());
        }
        cluster_info::set(
            &self.config.layout,
            self.client,
            cluster_info::SERVERS,
            &voters,
        )
        .await?;
        quorum_guard::reconcile(self.client, voters.len()).await?;
        self.published = Some((voters, Instant::now()));
        Ok(())
    }

    async fn remove_if_node_is_deleted(&self, member: &EtcdMember) -> Result<()> {
        // The records aren't enough: a Node that was deleted and has registered again has none
        // until its host's next start.
        if !member.name.is_empty() && has_node(self.client, &member.name).await? {
            return Ok(());
        }
        let nodes = node_records::live(&self.etcd, self.client).await?;
        if nodes
            .iter()
            .any(|node| node.record.addresses.contains(&member.address))
        {
            return Ok(());
        }
        self.etcd.remove(member).await?;
        tracing::warn!(
            "removed the etcd member at {}: it is down, and its Node was deleted",
            member.address
        );
        Ok(())
    }
}

async fn has_node(client: &Client, name: &str) -> Result<bool> {
    let node = client.get_opt::<IgnoredAny>(&node_path(name)).await?;
    Ok(node.is_some())
}
