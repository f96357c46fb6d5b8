//! A control-plane node's place among etcd's members: entering, watching over the others, and
//! leaving.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_api::Client;
use tokio::time::{Instant, sleep};

use super::{Etcd, Member, peer_url};
use crate::cluster::Cluster;
use crate::layout::exists;
use crate::objects::{guard, node_path, records, shared};
use crate::parts::{Part, health};
use crate::util::joined;

const PERIOD: Duration = Duration::from_secs(2);
/// How often the guard and the list of servers are written even if nothing has changed.
const RESYNC: Duration = Duration::from_secs(300);

pub fn others(cluster: &Cluster, servers: &[IpAddr]) -> Vec<IpAddr> {
    servers
        .iter()
        .copied()
        .filter(|&server| server != cluster.node.ipv4.node)
        .collect()
}

/// The flags for a member that has no data yet, once the others expect it as a learner. Only a node
/// that knows of no other, and never had data, starts a cluster: an empty one in place of the real
/// one would end every pod.
pub async fn enter(cluster: &Cluster, others: &[IpAddr], had_data: bool) -> Result<Vec<String>> {
    let data = format!("{}/member", cluster.etcd_data);
    if exists(&format!("{data}/wal")) {
        return Ok(vec![]);
    }
    ensure!(
        !had_data || !others.is_empty(),
        "{data}/wal is gone: put it back, or use `plimsoll snapshot restore`"
    );
    if exists(&data) {
        // It may hold the last copy of something.
        std::fs::rename(&data, format!("{data}.{}", crate::util::now()))?;
    }
    if others.is_empty() {
        return Ok(vec!["--initial-cluster-state=new".into()]);
    }
    let (etcd, own) = (
        Etcd::any(&cluster.layout, others).await?,
        cluster.node.ipv4.node,
    );
    match etcd
        .members()
        .await?
        .iter()
        .find(|member| member.address == own)
    {
        Some(member) if member.name.is_empty() => {}
        Some(member) => {
            tracing::warn!("this node's etcd data is gone, so it enters as a new member");
            etcd.remove(member).await?;
            etcd.add_learner(own).await?;
        }
        None => etcd.add_learner(own).await?,
    }
    let entry = |member: &Member| {
        let name = if member.address == own {
            &cluster.node.name
        } else {
            &member.name
        };
        format!("{name}={}", peer_url(member.address))
    };
    let all = joined(etcd.members().await?.iter().map(entry), ",");
    Ok(vec![format!("--initial-cluster={all}")])
}

/// Gives this node's member its vote, if it is still a learner.
pub async fn promote(cluster: &Cluster, others: &[IpAddr]) -> Result<()> {
    // Our own member answers only if it has its vote already.
    let etcd = Etcd::any(
        &cluster.layout,
        &[&[cluster.node.ipv4.node], others].concat(),
    )
    .await?;
    let members = etcd.members().await?;
    let own = members
        .iter()
        .find(|member| member.address == cluster.node.ipv4.node);
    let own = own.context("it was removed from etcd: run `plimsoll down`, and join again")?;
    if own.learner {
        etcd.promote(own).await?;
        tracing::info!("this node's etcd member has caught up, and has a vote now");
    }
    Ok(())
}

pub async fn leave(cluster: &Cluster, others: &[IpAddr]) -> Result<()> {
    let etcd = Etcd::any(&cluster.layout, others).await?;
    match etcd
        .members()
        .await?
        .iter()
        .find(|member| member.address == cluster.node.ipv4.node)
    {
        Some(own) => etcd.remove(own).await,
        None => Ok(()),
    }
}

/// Keeps the list of servers and the guard in step with the members. Every control-plane node does
/// it.
pub async fn watch_over(cluster: &Cluster, client: &Client) -> Result<()> {
    health::answers(cluster, Part::Apiserver).await?;
    let (mut watcher, etcd) = (Watcher::default(), Etcd::local(&cluster.layout).await?);
    loop {
        if let Err(error) = watcher.look(cluster, &etcd, client).await {
            tracing::warn!("cannot look after etcd's members: {error:#}");
        }
        sleep(PERIOD).await;
    }
}

async fn has_node(client: &Client, name: &str) -> Result<bool> {
    Ok(client
        .get_opt::<serde::de::IgnoredAny>(&node_path(name))
        .await?
        .is_some())
}

#[derive(Default)]
struct Watcher {
    published: Option<(Vec<IpAddr>, Instant)>,
    /// For how many looks in a row each member has been unwell.
    misses: HashMap<IpAddr, u32>,
}

impl Watcher {
    async fn look(&mut self, cluster: &Cluster, etcd: &Etcd, client: &Client) -> Result<()> {
        let (members, before) = (etcd.survey().await?, std::mem::take(&mut self.misses));
        // A member that is cut off knows nothing of the others.
        if !members
            .iter()
            .any(|member| member.healthy && member.address == cluster.node.ipv4.node)
        {
            return Ok(());
        }
        let unwell = || members.iter().filter(|member| !member.healthy);
        self.misses = unwell()
            .map(|it| (it.address, before.get(&it.address).unwrap_or(&0) + 1))
            .collect();
        let voters: Vec<_> = members
            .iter()
            .filter(|member| !member.learner)
            .map(|member| member.address)
            .collect();
        if self
            .published
            .as_ref()
            .is_none_or(|(known, at)| *known != voters || at.elapsed() > RESYNC)
        {
            shared::set(&cluster.layout, client, shared::SERVERS, &voters).await?;
            guard::keep(client, voters.len()).await?;
            self.published = Some((voters, Instant::now()));
        }
        for member in unwell().filter(|member| self.misses[&member.address] >= 2) {
            guard::mark_unready(client, &member.name).await?;
            // A Node that was deleted and has registered again has no record until its host's next
            // start.
            if !member.name.is_empty() && has_node(client, &member.name).await? {
                continue;
            }
            let records = records::live(etcd, client).await?;
            if !records
                .iter()
                .any(|(record, _)| record.addresses.contains(&member.address))
            {
                etcd.remove(member).await?;
                tracing::warn!(
                    "removed the etcd member at {}: it is down, and its Node was deleted",
                    member.address
                );
            }
        }
        Ok(())
    }
}
