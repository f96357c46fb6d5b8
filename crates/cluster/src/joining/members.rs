//! What the join port gives to nodes that are in the cluster already, and show their certificates.

use anyhow::Result;
use http::StatusCode;
use plimsoll_api::Client;
use plimsoll_pki::Facts;
use plimsoll_serving::Authorities;
use plimsoll_serving::listen::Chain;
use plimsoll_serving::reply::Refusal;
use serde_json::{Value, json};

use super::service::{failed, refused};
use crate::credentials::{authorities, tokens};
use crate::etcd::Etcd;
use crate::keys::ring::Ring;
use crate::layout::{Layout, read};
use crate::objects::records;

/// The caller's certificate, if this authority signed it for a client and it is valid now.
fn caller(layout: &Layout, authority: &str, chain: &Chain) -> Result<Facts, Refusal> {
    let trusted = read(&layout.pki(&format!("{authority}.crt"))).map_err(failed)?;
    let check = || {
        let leaf = chain.first().ok_or("there is none")?;
        Authorities::parse(trusted.as_bytes())?.identify(leaf, &[])?;
        Facts::of(leaf.clone())
    };
    check().map_err(|cause| Refusal(StatusCode::UNAUTHORIZED, format!("the certificate won't do: {cause}")))
}

/// etcd's authority signs for control-plane nodes alone, and never on a request through the API.
pub fn keys(layout: &Layout, chain: &Chain) -> Result<Value, Refusal> {
    caller(layout, authorities::ETCD, chain)?;
    Ok(json!(Ring::load(layout).map_err(failed)?.keys))
}

/// New tokens for a worker. Its old ones are no proof, since their key may be in other hands.
pub async fn tokens(layout: &Layout, admin: &Client, chain: &Chain) -> Result<Value, Refusal> {
    let caller = caller(layout, authorities::CLUSTER, chain)?;
    let name = caller.user.strip_prefix("system:node:").ok_or_else(|| refused("the certificate isn't a node's"))?;
    let etcd = Etcd::local(layout).await.map_err(failed)?;
    let record = records::get(&etcd, admin, name).await.map_err(failed)?;
    let record = record.filter(|record| caller.uid.as_ref() == Some(&record.uid));
    let record = record.ok_or_else(|| refused("the Node that the certificate is for was deleted"))?;
    Ok(json!(tokens::for_worker(admin, &record.name, &record.uid).await.map_err(failed)?))
}
