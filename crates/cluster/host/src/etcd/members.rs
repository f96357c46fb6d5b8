//! Listing, checking, adding and removing etcd's members.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use futures::future::join_all;
use plimsoll_base::lock;
use serde::Serialize;
use serde_json::{Value, json};

use super::Etcd;
use crate::api::{items, text};
use crate::config::etcd_peer_url;

/// An etcd member, as `plimsoll status` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct EtcdMember {
    #[serde(skip)]
    pub id: String,
    /// It is empty until the member has started once.
    pub name: String,
    pub address: IpAddr,
    pub learner: bool,
    /// Only [`Etcd::members_with_health`] sets this and `leader`.
    pub healthy: bool,
    pub leader: bool,
}

/// Whether a member answers reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Serving,
    /// It runs, but answers no read, as while it defragments.
    Busy,
    Down,
}

impl EtcdMember {
    fn parse(listed: &Value) -> Result<Self> {
        let peer_url = text(&listed["peerURLs"][0]);
        let peer: SocketAddr = peer_url.trim_start_matches("https://").parse()?;
        Ok(Self {
            id: text(&listed["ID"]).into(),
            name: text(&listed["name"]).into(),
            address: peer.ip(),
            learner: listed["isLearner"] == true,
            healthy: false,
            leader: false,
        })
    }
}

impl Etcd {
    /// All members, in the order of their addresses.
    pub async fn members(&self) -> Result<Vec<EtcdMember>> {
        let listed = self.call("cluster/member/list", json!({})).await?;
        let members: Result<Vec<_>> = items(&listed["members"])
            .iter()
            .map(EtcdMember::parse)
            .collect();
        let mut members = members.context("an etcd member has a peer URL that isn't ours")?;
        members.sort_by_key(|member| member.address);
        Ok(members)
    }

    pub async fn member_at(&self, address: IpAddr) -> Result<Option<EtcdMember>> {
        let members = self.members().await?;
        Ok(members.into_iter().find(|member| member.address == address))
    }

    /// The members that aren't learners.
    pub async fn voters(&self) -> Result<Vec<EtcdMember>> {
        Ok(self
            .members()
            .await?
            .into_iter()
            .filter(|member| !member.learner)
            .collect())
    }

    /// All members, after asking each for its status. A healthy member has a leader and no alarm.
    pub async fn members_with_health(&self) -> Result<Vec<EtcdMember>> {
        let check = async |member: EtcdMember| {
            let status = self.status_of(member.address).await.unwrap_or_default();
            EtcdMember {
                healthy: status["leader"].is_string() && items(&status["errors"]).is_empty(),
                leader: status["leader"] == member.id,
                ..member
            }
        };
        Ok(join_all(self.members().await?.into_iter().map(check)).await)
    }

    pub async fn first_unhealthy_member(&self) -> Result<Option<EtcdMember>> {
        let members = self.members_with_health().await?;
        Ok(members.into_iter().find(|member| !member.healthy))
    }

    async fn status_of(&self, address: IpAddr) -> Result<Value> {
        let cached = lock(&self.peers).remove(&address);
        let peer = match cached {
            Some(peer) => peer,
            None => self.at(address).await?,
        };
        let status = peer.status().await?;
        lock(&self.peers).insert(address, peer);
        Ok(status)
    }

    pub async fn availability(&self, member: &EtcdMember) -> Availability {
        let Ok(peer) = self.at(member.address).await else {
            return Availability::Down;
        };
        // A read needs the database, but the list of members comes from memory.
        match tokio::join!(peer.ensure_quorum(), peer.members()) {
            (Ok(_), _) => Availability::Serving,
            (Err(_), Ok(_)) => Availability::Busy,
            (Err(_), Err(_)) => Availability::Down,
        }
    }

    /// Adds a member without a vote, so that the quorum isn't at risk if it never starts.
    pub async fn add_learner(&self, address: IpAddr) -> Result<()> {
        let request = json!({"peerURLs": [etcd_peer_url(address)], "isLearner": true});
        self.call("cluster/member/add", request).await.map(drop)
    }

    /// Gives a learner a vote. etcd refuses until the learner has caught up.
    pub async fn promote(&self, member: &EtcdMember) -> Result<()> {
        self.call("cluster/member/promote", json!({"ID": member.id}))
            .await
            .map(drop)
    }

    /// Removes a member. etcd refuses if the others would have no quorum.
    pub async fn remove(&self, member: &EtcdMember) -> Result<()> {
        self.call("cluster/member/remove", json!({"ID": member.id}))
            .await
            .map(drop)
    }
}
