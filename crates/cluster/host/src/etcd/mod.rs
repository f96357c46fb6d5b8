//! etcd's members, its size and our own few keys, through its JSON gateway.

pub mod history;
mod log;
pub mod membership;
pub mod space;
mod turn;
pub mod upkeep;
pub mod values;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use plimsoll_api::{Client, Error};
use plimsoll_base::lock;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::{LOOPBACK, url};
use crate::credentials;
use crate::layout::Layout;
use crate::objects::{items, text};

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
/// Plain HTTP, with only `/health` and `/metrics`.
pub const HEALTH: &str = "127.0.0.1:2381";
pub const HEALTH_HOST: IpAddr = LOOPBACK;
pub const HEALTH_PORT: u16 = 2381;
const TIMEOUT: Duration = Duration::from_secs(3);

pub fn client_url(address: IpAddr) -> String {
    url(address, CLIENT_PORT)
}

pub fn peer_url(address: IpAddr) -> String {
    url(address, PEER_PORT)
}

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    #[serde(skip)]
    id: String,
    /// Empty until it has started once.
    pub name: String,
    pub address: IpAddr,
    pub learner: bool,
    /// These two are known only after [`Etcd::survey`].
    pub healthy: bool,
    pub leader: bool,
}

/// One member, through which to reach them all.
pub struct Etcd {
    client: Client,
    /// The others that answered the last survey, so that the next needs no handshake.
    peers: Mutex<HashMap<IpAddr, Etcd>>,
}

impl Etcd {
    pub async fn local(layout: &Layout) -> Result<Self> {
        Ok(Self {
            client: credentials::client_within(layout, "etcd", TIMEOUT).await?,
            peers: Mutex::default(),
        })
    }

    async fn at(&self, address: IpAddr) -> Result<Self> {
        Ok(Self {
            client: self.client.at(&client_url(address)).await?,
            peers: Mutex::default(),
        })
    }

    /// The first of these members that is part of a quorum.
    pub async fn any(layout: &Layout, addresses: &[IpAddr]) -> Result<Self> {
        let (local, mut failure) = (
            Self::local(layout).await?,
            anyhow!("no other member is known"),
        );
        for &address in addresses {
            let member = local.at(address).await?;
            match member.get("/plimsoll").await {
                Ok(_) => return Ok(member),
                Err(error) => failure = error.context(format!("at {address}")),
            }
        }
        Err(failure.context("no etcd member with a quorum answers"))
    }

    async fn call(&self, method: &str, body: Value) -> Result<Value> {
        match self.client.post(&format!("/v3/{method}"), &body).await {
            Err(Error::Unreachable(cause)) => {
                self.client.reconnect().await;
                Err(anyhow!("cannot reach etcd: {cause}"))
            }
            answer => Ok(answer?),
        }
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let member = |found: &Value| {
            let peer: SocketAddr = text(&found["peerURLs"][0])
                .trim_start_matches("https://")
                .parse()?;
            let (id, name, learner) = (
                text(&found["ID"]).into(),
                text(&found["name"]).into(),
                found["isLearner"] == true,
            );
            anyhow::Ok(Member {
                id,
                name,
                address: peer.ip(),
                learner,
                healthy: false,
                leader: false,
            })
        };
        let listed = self.call("cluster/member/list", json!({})).await?;
        let members = items(&listed["members"])
            .iter()
            .map(member)
            .collect::<Result<Vec<_>>>();
        let mut members = members.context("an etcd member has a peer URL that isn't ours")?;
        members.sort_by_key(|member| member.address);
        Ok(members)
    }

    /// The members, after asking each how it is.
    pub async fn survey(&self) -> Result<Vec<Member>> {
        let ask = async |member: Member| {
            let known = lock(&self.peers).remove(&member.address);
            let status = async {
                let peer = if let Some(known) = known {
                    known
                } else {
                    self.at(member.address).await?
                };
                let status = peer.call("maintenance/status", json!({})).await?;
                lock(&self.peers).insert(member.address, peer);
                anyhow::Ok(status)
            };
            let status = status.await.unwrap_or_default();
            let healthy = status["leader"].is_string() && items(&status["errors"]).is_empty();
            Member {
                healthy,
                leader: status["leader"] == member.id,
                ..member
            }
        };
        Ok(join_all(self.members().await?.into_iter().map(ask)).await)
    }

    /// A learner has no vote, so one that never starts costs the quorum nothing.
    pub async fn add_learner(&self, address: IpAddr) -> Result<()> {
        self.call(
            "cluster/member/add",
            json!({"peerURLs": [peer_url(address)], "isLearner": true}),
        )
        .await
        .map(drop)
    }

    /// etcd refuses until it has caught up.
    pub async fn promote(&self, member: &Member) -> Result<()> {
        self.call("cluster/member/promote", json!({"ID": member.id}))
            .await
            .map(drop)
    }

    /// etcd refuses if the rest would have no quorum.
    pub async fn remove(&self, member: &Member) -> Result<()> {
        self.call("cluster/member/remove", json!({"ID": member.id}))
            .await
            .map(drop)
    }

    /// Keys outside `/registry` are out of the API's reach.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let found = self
            .call("kv/range", json!({"key": BASE64_STANDARD.encode(key)}))
            .await?;
        Ok(found["kvs"][0]["value"]
            .as_str()
            .map(|value| BASE64_STANDARD.decode(value))
            .transpose()?)
    }

    /// Leaves a key that exists as it is.
    pub async fn create(&self, key: &str, value: &[u8]) -> Result<()> {
        let (key, value) = (BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(value));
        let is_new =
            json!({"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"});
        let put = json!({"request_put": {"key": key, "value": value}});
        self.call("kv/txn", json!({"compare": [is_new], "success": [put]}))
            .await
            .map(drop)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call(
            "kv/deleterange",
            json!({"key": BASE64_STANDARD.encode(key)}),
        )
        .await
        .map(drop)
    }
}
