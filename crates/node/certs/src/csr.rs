//! Gets a certificate through a CertificateSigningRequest.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_base::Backoff;
use plimsoll_base::task::blocking;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::error::{CertificateError, NotIssued};
use crate::pair::CertificatePair;
use crate::store::CertificateStore;

const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Some approvers look only at recent requests, so a request that has waited this long is replaced.
const ISSUE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Which of the node's two certificates is requested.
pub(crate) enum Purpose<'a> {
    Client,
    /// For these DNS names and addresses.
    Serving(&'a BTreeSet<String>),
}

/// The back-off between requests. Each request leaves an object behind, so the delays grow long.
pub(crate) fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(500), Duration::from_secs(60))
}

/// Requests a certificate for a new key, waits until it is issued, and makes it the store's current
/// one.
pub(crate) async fn request_certificate(
    client: &Client,
    node: &str,
    purpose: Purpose<'_>,
    store: &CertificateStore,
) -> Result<CertificatePair, CertificateError> {
    let key = plimsoll_pki::new_key()?;
    let request = signing_request(node, purpose, &key)?;
    let mut backoff = Backoff::default();
    let created: Value = loop {
        match client.post(PATH, &request).await {
            // This back-off is short, so that a node that waits for its first certificate joins as
            // soon as the API server is up.
            Err(error @ plimsoll_api::Error::Unreachable(_)) => {
                tracing::warn!("can't ask for a certificate: {error}")
            }
            answer => break answer?,
        }
        backoff.wait().await;
    };
    let name = created["metadata"]["name"]
        .as_str()
        .ok_or(CertificateError::UnnamedRequest)?;
    tracing::info!("waiting for CertificateSigningRequest {name} to be approved and issued");
    let chain = tokio::time::timeout(ISSUE_TIMEOUT, issued(client, name)).await;
    let chain = chain.map_err(|_| not_issued(name, NotIssued::TimedOut))??;

    let pem = [
        chain.trim_ascii_end(),
        b"\n",
        key.serialize_pem().as_bytes(),
    ]
    .concat();
    let pair = CertificatePair::parse(&pem).map_err(|cause| CertificateError::Unusable {
        name: name.to_owned(),
        cause,
    })?;
    let store = store.clone();
    blocking(move || store.save(&pem, Timestamp::now())).await?;
    tracing::info!(
        "got the certificate of {name}: it expires at {}, and is due at {}",
        pair.expires,
        pair.renew_at
    );
    Ok(pair)
}

fn signing_request(node: &str, purpose: Purpose, key: &KeyPair) -> Result<Value, rcgen::Error> {
    let (signer, usage, names) = match purpose {
        Purpose::Client => (
            "kubernetes.io/kube-apiserver-client-kubelet",
            "client auth",
            Vec::new(),
        ),
        Purpose::Serving(names) => (
            "kubernetes.io/kubelet-serving",
            "server auth",
            names.iter().cloned().collect(),
        ),
    };
    let mut request = CertificateParams::new(names)?;
    request.distinguished_name = DistinguishedName::new();
    request
        .distinguished_name
        .push(DnType::OrganizationName, "system:nodes");
    request
        .distinguished_name
        .push(DnType::CommonName, format!("system:node:{node}"));
    let request = BASE64_STANDARD.encode(request.serialize_request(key)?.pem()?);
    Ok(json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "csr-"},
        "spec": {"request": request, "signerName": signer, "usages": ["digital signature", usage]},
    }))
}

/// Watches a request until it is issued, and returns the certificate chain.
async fn issued(client: &Client, name: &str) -> Result<Vec<u8>, CertificateError> {
    let mut watch = client.watch::<Value>(&format!(
        "{PATH}?fieldSelector=metadata.name%3D{}",
        escape(name)
    ));
    loop {
        let request = match watch.try_next().await {
            Ok(WatchEvent::Listed(mut all)) => all.pop(),
            Ok(WatchEvent::Changed(request)) => Some(request),
            Ok(WatchEvent::Deleted(_)) => None,
            // Our credential has expired meanwhile, and the caller may have another.
            Err(error) if error.code() == Some(401) => return Err(error.into()),
            Err(_) => continue,
        };
        let request = request.ok_or_else(|| not_issued(name, NotIssued::Deleted))?;
        let chain = outcome(&request["status"]).map_err(|cause| not_issued(name, cause))?;
        if let Some(chain) = chain {
            return Ok(chain);
        }
    }
}

fn not_issued(name: &str, cause: NotIssued) -> CertificateError {
    CertificateError::NotIssued {
        name: name.to_owned(),
        cause,
    }
}

/// Returns the issued chain, or `None` while the request is pending.
fn outcome(status: &Value) -> Result<Option<Vec<u8>>, NotIssued> {
    for condition in status["conditions"].as_array().into_iter().flatten() {
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        if matches!(text("type"), "Denied" | "Failed") {
            return Err(NotIssued::Refused {
                condition: text("type").into(),
                reason: text("reason").into(),
                message: text("message").into(),
            });
        }
    }
    let chain = status["certificate"]
        .as_str()
        .map(|chain| BASE64_STANDARD.decode(chain));
    Ok(chain.transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approval_alone_is_still_pending_and_denial_gives_its_reason() {
        assert_eq!(
            outcome(&json!({"conditions": [{"type": "Approved"}]})),
            Ok(None)
        );
        assert_eq!(
            outcome(&json!({"conditions": [{"type": "Approved"}], "certificate": "YQ=="})),
            Ok(Some(vec![b'a']))
        );
        let condition = json!({"type": "Denied", "reason": "Policy", "message": "unknown host"});
        let error = outcome(&json!({"conditions": [condition]})).unwrap_err();
        assert_eq!(error.to_string(), "ended as Denied: Policy: unknown host");
    }
}
