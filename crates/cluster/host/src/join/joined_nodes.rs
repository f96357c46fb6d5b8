//! What the join port serves to nodes that are already in the cluster. They authenticate with their
//! certificates.

use std::collections::BTreeMap;

use anyhow::Result;
use http::StatusCode;
use jiff::Timestamp;
use plimsoll_api::Client;
use plimsoll_pki::{BACKDATE, CertificateInfo};
use plimsoll_serving::ClientCas;
use plimsoll_serving::listen::PeerCertificates;
use plimsoll_serving::reply::HttpError;
use serde_json::Value;

use super::protocol::{forbidden, unavailable};
use crate::api::{node_path, text};
use crate::config::FolderLayout;
use crate::etcd::Etcd;
use crate::pki::key_ring::{KeyRing, RingKey};
use crate::pki::{PkiFiles, authorities, tokens};
use crate::state::node_records;
use crate::util::read_text;

/// How far two control-plane nodes' clocks may differ.
const SKEW_SECONDS: i64 = 60;

/// This node's keys, for another control-plane node.
///
/// A certificate from etcd's authority proves that the caller is one: that authority signs only for
/// control-plane nodes, and never on a request through the API.
pub fn keys(
    layout: &FolderLayout,
    chain: &PeerCertificates,
) -> Result<BTreeMap<String, RingKey>, HttpError> {
    authenticate(layout, authorities::ETCD, chain)?;
    Ok(KeyRing::load(layout).map_err(unavailable)?.keys)
}

/// New tokens for a worker. Its old tokens prove nothing, since their key may have been stolen.
pub async fn new_tokens(
    layout: &FolderLayout,
    admin: &Client,
    chain: &PeerCertificates,
) -> Result<PkiFiles, HttpError> {
    let caller = authenticate(layout, authorities::CLUSTER, chain)?;
    let Some(name) = caller.user.strip_prefix("system:node:") else {
        return Err(forbidden("the certificate isn't a node's"));
    };
    let etcd = Etcd::local(layout).await.map_err(unavailable)?;
    let record = node_records::get(&etcd, admin, name)
        .await
        .map_err(unavailable)?;
    let node = admin.get_opt::<Value>(&node_path(name)).await;
    let metadata = &node.map_err(unavailable)?.unwrap_or_default()["metadata"];
    match record {
        Some(record) if metadata["uid"] == record.uid && is_for(&caller, metadata) => {
            tokens::for_worker(admin, &record.name, &record.uid)
                .await
                .map_err(unavailable)
        }
        _ => Err(forbidden(
            "the Node that the certificate is for was deleted",
        )),
    }
}

/// Returns the caller's certificate, if `authority` signed it for a client and it is valid now.
fn authenticate(
    layout: &FolderLayout,
    authority: &str,
    chain: &PeerCertificates,
) -> Result<CertificateInfo, HttpError> {
    fn unauthorized(cause: impl std::fmt::Display) -> HttpError {
        HttpError(
            StatusCode::UNAUTHORIZED,
            format!("the certificate won't do: {cause}"),
        )
    }
    let trusted = read_text(&layout.pki(&format!("{authority}.crt"))).map_err(unavailable)?;
    let leaf = chain.first().ok_or_else(|| unauthorized("there is none"))?;
    let trusted = ClientCas::parse(trusted.as_bytes()).map_err(unauthorized)?;
    trusted.authenticate(leaf, &[]).map_err(unauthorized)?;
    CertificateInfo::of(leaf.clone()).map_err(unauthorized)
}

/// Whether a node's certificate is for the Node with this metadata, and not for an earlier one of
/// that name.
fn is_for(certificate: &CertificateInfo, node: &Value) -> bool {
    match &certificate.uid {
        Some(uid) => node["uid"] == *uid,
        // Upstream's signer leaves the UID out. Then the certificate must be newer than the Node.
        None => text(&node["creationTimestamp"])
            .parse::<Timestamp>()
            .is_ok_and(|created| {
                certificate.not_before + BACKDATE.as_secs().cast_signed() + SKEW_SECONDS
                    >= created.as_second()
            }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::test_cluster;
    use serde_json::json;

    #[test]
    fn a_certificate_without_a_uid_counts_only_if_it_is_newer_than_the_node() {
        let (_folder, layout) = test_cluster();
        let node =
            json!({"uid": "1", "creationTimestamp": Timestamp::from_second(10_000).unwrap()});
        let counts = |uid: Option<&str>, issued: i64| {
            let mut certificate = authorities::trusted(&layout, authorities::CLUSTER)
                .unwrap()
                .remove(0);
            certificate.uid = uid.map(Into::into);
            certificate.not_before = issued - 300;
            is_for(&certificate, &node)
        };
        assert!(counts(Some("1"), 0) && !counts(Some("2"), 20_000));
        assert!(counts(None, 10_000) && !counts(None, 9_900));
    }
}
