//! Service accounts' tokens, for what can't use a short-lived certificate.
//!
//! kube-proxy and CoreDNS would keep an expired one for minutes, and a worker's way back must
//! outlast any.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use plimsoll_api::{Client, Patch};
use serde_json::{Value, json};

use super::authorities::Secrets;
use super::{client, client_within};
use crate::cluster::{Cluster, JOIN_PORT, YEAR, url};
use crate::objects::{ensure, node_path};

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
/// On the join port.
pub const PATH: &str = "/v1/tokens";
/// On a Node: the name of the key for which it has fetched its tokens.
const CONFIRMED: &str = "plimsoll.io/token-key";

#[derive(Clone, Copy)]
pub struct Account {
    /// The name of its kubeconfig.
    pub identity: &'static str,
    name: &'static str,
}

pub const PROXY: Account = Account {
    identity: "proxy",
    name: "kube-proxy",
};
pub const DNS: Account = Account {
    identity: "dns",
    name: "coredns",
};
/// It may only create and read signing requests.
pub const RECOVERY: Account = Account {
    identity: "recovery",
    name: "plimsoll-recovery",
};
pub const ALL: [Account; 3] = [PROXY, DNS, RECOVERY];

impl Account {
    pub fn file(self) -> String {
        format!("{}.token", self.identity)
    }

    pub fn user(self) -> String {
        format!("system:serviceaccount:kube-system:{}", self.name)
    }

    /// A token that is bound to a Node, by name and UID, names it to the API server and ends with
    /// it.
    pub async fn token(self, client: &Client, node: Option<(&str, &str)>) -> Result<String> {
        ensure(client, ACCOUNTS, &json!({"metadata": {"name": self.name}})).await?;
        let bound = node.map(
            |(name, uid)| json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}),
        );
        let request =
            json!({"spec": {"expirationSeconds": (YEAR * 100).as_secs(), "boundObjectRef": bound}});
        let issued: Value = client
            .post(&format!("{ACCOUNTS}/{}/token", self.name), &request)
            .await?;
        Ok(issued["status"]["token"]
            .as_str()
            .context("the API server gave no token")?
            .into())
    }
}

/// A worker's three, as files.
pub async fn for_worker(admin: &Client, name: &str, uid: &str) -> Result<Secrets> {
    let mut files = Secrets::default();
    for account in ALL {
        files.0.insert(
            account.file(),
            account.token(admin, Some((name, uid))).await?,
        );
    }
    Ok(files)
}

/// Replaces this node's tokens. Their readers look at the files once a minute, and when they are
/// refused.
pub async fn renew(cluster: &Cluster, servers: &[IpAddr]) -> Result<()> {
    let layout = &cluster.layout;
    if cluster.is_control_plane() {
        let admin = client(layout, "admin").await?;
        for account in [PROXY, DNS] {
            layout.write(
                &layout.pki(&account.file()),
                &account.token(&admin, None).await?,
            )?;
        }
        return Ok(());
    }
    let node = client_within(layout, "node", Duration::from_secs(10)).await?;
    let mut failure = anyhow!("no control-plane node is known");
    for &server in servers {
        match node
            .at(&url(server, JOIN_PORT))
            .await?
            .post::<Secrets>(PATH, &json!({}))
            .await
        {
            Ok(files) => {
                return ALL.iter().try_for_each(|it| {
                    layout.write(&layout.pki(&it.file()), files.get(&it.file())?)
                });
            }
            Err(error) => failure = anyhow!("cannot get new tokens from {server}: {error}"),
        }
    }
    Err(failure)
}

pub async fn confirm(client: &Client, node: &str, key: &str) -> Result<()> {
    let marks = json!({"metadata": {"annotations": {CONFIRMED: key}}});
    Ok(client
        .patch::<Value>(&node_path(node), Patch::Merge, &marks)
        .await
        .map(drop)?)
}

/// From a Node's metadata.
pub fn confirmed_key(metadata: &Value) -> Option<&str> {
    metadata["annotations"][CONFIRMED].as_str()
}
