//! What the join port gives to nodes that are in the cluster already, and show their certificates.

use anyhow::Result;
use http::StatusCode;
use jiff::Timestamp;
use plimsoll_api::Client;
use plimsoll_pki::{BACKDATE, CertificateInfo};
use plimsoll_serving::ClientCas;
use plimsoll_serving::listen::PeerCertificates;
use plimsoll_serving::reply::HttpError;
use serde_json::{Value, json};

use super::service::{failed, refused};
use crate::credentials::{authorities, tokens};
use crate::etcd::Etcd;
use crate::keys::ring::Ring;
use crate::layout::{Layout, read};
use crate::objects::{node_path, records, text};

/// By how much two control-plane nodes' clocks may differ.
const SKEW_SECONDS: i64 = 60;

/// The caller's certificate, if this authority signed it for a client and it is valid now.
fn caller(
    layout: &Layout,
    authority: &str,
    chain: &PeerCertificates,
) -> Result<CertificateInfo, HttpError> {
    let trusted = read(&layout.pki(&format!("{authority}.crt"))).map_err(failed)?;
    let check = || {
        let leaf = chain.first().ok_or(anyhow::anyhow!("there is none"))?;
        ClientCas::parse(trusted.as_bytes())?.authenticate(leaf, &[])?;
        anyhow::Ok(CertificateInfo::of(leaf.clone())?)
    };
    check().map_err(|cause| {
        HttpError(
            StatusCode::UNAUTHORIZED,
            format!("the certificate won't do: {cause}"),
        )
    })
}

/// etcd's authority signs for control-plane nodes alone, and never on a request through the API.
pub fn keys(layout: &Layout, chain: &PeerCertificates) -> Result<Value, HttpError> {
    caller(layout, authorities::ETCD, chain)?;
    Ok(json!(Ring::load(layout).map_err(failed)?.keys))
}

/// New tokens for a worker. Its old ones are no proof, since their key may be in other hands.
pub async fn tokens(
    layout: &Layout,
    admin: &Client,
    chain: &PeerCertificates,
) -> Result<Value, HttpError> {
    let caller = caller(layout, authorities::CLUSTER, chain)?;
    let name = caller
        .user
        .strip_prefix("system:node:")
        .ok_or_else(|| refused("the certificate isn't a node's"))?;
    let etcd = Etcd::local(layout).await.map_err(failed)?;
    let record = records::get(&etcd, admin, name).await.map_err(failed)?;
    let node = admin
        .get_opt::<Value>(&node_path(name))
        .await
        .map_err(failed)?
        .unwrap_or_default();
    let record = record.filter(|record| {
        node["metadata"]["uid"] == record.uid && is_for(&caller, &node["metadata"])
    });
    let record =
        record.ok_or_else(|| refused("the Node that the certificate is for was deleted"))?;
    Ok(json!(
        tokens::for_worker(admin, &record.name, &record.uid)
            .await
            .map_err(failed)?
    ))
}

/// Whether a node's certificate is for the Node with this metadata, and not for an earlier one of
/// that name.
fn is_for(certificate: &CertificateInfo, node: &Value) -> bool {
    match &certificate.uid {
        Some(uid) => node["uid"] == *uid,
        // Upstream's signer leaves it out.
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

    #[test]
    fn a_certificate_without_a_uid_counts_only_if_it_is_newer_than_the_node() {
        let (_folder, layout) = authorities::tests::new_cluster();
        let node =
            json!({"uid": "1", "creationTimestamp": Timestamp::from_second(10_000).unwrap()});
        let counts = |uid: Option<&str>, issued: i64| {
            let mut certificate = authorities::trusted(&layout, authorities::CLUSTER)
                .unwrap()
                .remove(0);
            (certificate.uid, certificate.not_before) = (uid.map(Into::into), issued - 300);
            is_for(&certificate, &node)
        };
        assert!(counts(Some("1"), 0) && !counts(Some("2"), 20_000));
        assert!(counts(None, 10_000) && !counts(None, 9_900));
    }
}
