//! Service account tokens, for the callers that can't use a short-lived certificate.
//!
//! kube-proxy and CoreDNS would go on using an expired certificate for minutes. And a worker whose
//! certificates have all expired needs some credential with which to ask for new ones.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use plimsoll_api::Client;
use serde_json::{Value, json};

use super::{PkiFiles, kubeconfig};
use crate::api::{self, ensure_object};
use crate::config::{FolderLayout, HostConfig, JOIN_PORT, YEAR, url};

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
/// The route on the join port from which a worker fetches new tokens.
pub const PATH: &str = "/v1/tokens";
/// A Node's annotation, with the name of the signing key for which the node has fetched its tokens.
const KEY_ANNOTATION: &str = "plimsoll.io/token-key";

/// A service account in `kube-system` whose token a node keeps in `pki/`.
#[derive(Clone, Copy)]
pub struct ServiceAccount {
    /// The name of its kubeconfig.
    pub identity: &'static str,
    name: &'static str,
}

pub const PROXY: ServiceAccount = ServiceAccount {
    identity: "proxy",
    name: "kube-proxy",
};
pub const DNS: ServiceAccount = ServiceAccount {
    identity: "dns",
    name: "coredns",
};
/// The account with which a worker gets a certificate when it has no valid one. It may only create
/// and read signing requests.
pub const RECOVERY: ServiceAccount = ServiceAccount {
    identity: "recovery",
    name: "plimsoll-recovery",
};
pub const ALL: [ServiceAccount; 3] = [PROXY, DNS, RECOVERY];

/// The Node that a token is bound to. The token identifies that Node to the API server, and stops
/// working when the Node is deleted.
#[derive(Clone, Copy)]
pub struct BoundNode<'a> {
    pub name: &'a str,
    pub uid: &'a str,
}

impl ServiceAccount {
    /// The name of its token's file in `pki/`.
    pub fn file(self) -> String {
        format!("{}.token", self.identity)
    }

    /// Its user name, as RBAC sees it.
    pub fn user(self) -> String {
        format!("system:serviceaccount:kube-system:{}", self.name)
    }

    /// Creates the account if it is missing, and returns a new token for it.
    pub async fn request_token(
        self,
        client: &Client,
        node: Option<BoundNode<'_>>,
    ) -> Result<String> {
        ensure_object(client, ACCOUNTS, &json!({"metadata": {"name": self.name}})).await?;
        let bound = node.map(
            |node| json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}),
        );
        let seconds = (YEAR * 100).as_secs();
        let request = json!({"spec": {"expirationSeconds": seconds, "boundObjectRef": bound}});
        let path = format!("{ACCOUNTS}/{}/token", self.name);
        let issued: Value = client.post(&path, &request).await?;
        let token = issued["status"]["token"].as_str();
        Ok(token.context("the API server gave no token")?.into())
    }
}

/// Issues a worker's three tokens, as the files that it keeps them in.
pub async fn for_worker(admin: &Client, name: &str, uid: &str) -> Result<PkiFiles> {
    let mut files = PkiFiles::default();
    for account in ALL {
        let token = account
            .request_token(admin, Some(BoundNode { name, uid }))
            .await?;
        files.0.insert(account.file(), token);
    }
    Ok(files)
}

/// Replaces this node's tokens. The parts read the files again once a minute, and whenever they are
/// refused.
pub async fn renew(config: &HostConfig, servers: &[IpAddr]) -> Result<()> {
    let layout = &config.layout;
    if !config.is_control_plane() {
        let files = fetch(layout, servers).await?;
        for account in ALL {
            layout.write(&layout.pki(&account.file()), files.get(&account.file())?)?;
        }
        return Ok(());
    }
    let admin = kubeconfig::admin_client(layout).await?;
    for account in [PROXY, DNS] {
        let token = account.request_token(&admin, None).await?;
        layout.write(&layout.pki(&account.file()), &token)?;
    }
    Ok(())
}

/// Gets a worker's tokens from the first control-plane node that gives them.
async fn fetch(layout: &FolderLayout, servers: &[IpAddr]) -> Result<PkiFiles> {
    let node = kubeconfig::client_with_timeout(layout, "node", Duration::from_secs(10)).await?;
    let mut failure = anyhow!("no control-plane node is known");
    for &server in servers {
        let join_port = node.at(&url(server, JOIN_PORT)).await?;
        match join_port.post(PATH, &json!({})).await {
            Ok(files) => return Ok(files),
            Err(error) => failure = anyhow!("cannot get new tokens from {server}: {error}"),
        }
    }
    Err(failure)
}

/// Records on the Node that its tokens are signed by `key`.
pub async fn confirm(client: &Client, node: &str, key: &str) -> Result<()> {
    api::annotate_node(client, node, KEY_ANNOTATION, key).await
}

/// The key that [`confirm`] recorded in a Node's metadata.
pub fn confirmed_key(metadata: &Value) -> Option<&str> {
    metadata["annotations"][KEY_ANNOTATION].as_str()
}
