//! Service accounts' tokens, for what can't use a short-lived certificate.
//!
//! kube-proxy and CoreDNS would keep an expired one for minutes, and a worker's way back must outlast any.

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde_json::{Value, json};

use crate::cluster::YEAR;
use crate::objects::ensure;

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";

#[derive(Clone, Copy)]
pub struct Account {
    /// The name of its kubeconfig.
    pub identity: &'static str,
    name: &'static str,
}

pub const PROXY: Account = Account { identity: "proxy", name: "kube-proxy" };
pub const DNS: Account = Account { identity: "dns", name: "coredns" };
/// It may only create and read signing requests.
pub const RECOVERY: Account = Account { identity: "recovery", name: "plimsoll-recovery" };
pub const ALL: [Account; 3] = [PROXY, DNS, RECOVERY];

impl Account {
    pub fn file(self) -> String {
        format!("{}.token", self.identity)
    }

    pub fn user(self) -> String {
        format!("system:serviceaccount:kube-system:{}", self.name)
    }

    /// A token that is bound to a Node, by name and UID, names it to the API server and ends with it.
    pub async fn token(self, client: &Client, node: Option<(&str, &str)>) -> Result<String> {
        ensure(client, ACCOUNTS, &json!({"metadata": {"name": self.name}})).await?;
        let bound = node.map(|(name, uid)| json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}));
        let request = json!({"spec": {"expirationSeconds": (YEAR * 100).as_secs(), "boundObjectRef": bound}});
        let issued: Value = client.post(&format!("{ACCOUNTS}/{}/token", self.name), &request).await?;
        Ok(issued["status"]["token"].as_str().context("the API server gave no token")?.into())
    }
}
