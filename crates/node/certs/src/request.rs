//! Gets a certificate through a CertificateSigningRequest.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_base::Backoff;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::pair::Pair;
use crate::store::Store;
use crate::{Cause, blocking};

const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Some approvers look only at recent requests, so one that has waited this long is made anew.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(crate) enum Purpose<'a> {
    Client,
    /// For these DNS names and addresses.
    Serving(&'a BTreeSet<String>),
}

/// Pauses between requests. Each leaves an object behind, so they grow long.
pub(crate) fn pauses() -> Backoff {
    Backoff::new(Duration::from_millis(500), Duration::from_secs(60))
}

/// Asks for a certificate for a new key, waits until it is issued, and makes it the store's current
/// one.
pub(crate) async fn obtain(
    client: &Client,
    node: &str,
    purpose: Purpose<'_>,
    store: &Store,
) -> Result<Pair, Cause> {
    let key = plimsoll_pki::new_key()?;
    let request = signing_request(node, purpose, &key)?;
    let mut pauses = Backoff::default();
    let created: Value = loop {
        match client.post(PATH, &request).await {
            // Kept short, because a node that waits for its first certificate should join as soon
            // as the API is up.
            Err(error @ plimsoll_api::Error::Unreachable(_)) => {
                tracing::warn!("can't ask for a certificate: {error}")
            }
            answer => break answer?,
        }
        pauses.wait().await;
    };
    let name = created["metadata"]["name"]
        .as_str()
        .ok_or("the new request has no name")?;
    tracing::info!("waiting for CertificateSigningRequest {name} to be approved and issued");
    let chain = tokio::time::timeout(PATIENCE, issued(client, name)).await;
    let chain = chain.map_err(|_| {
        format!("CertificateSigningRequest {name} wasn't issued within 15 minutes")
    })??;

    let pem = [
        chain.trim_ascii_end(),
        b"\n",
        key.serialize_pem().as_bytes(),
    ]
    .concat();
    let pair = Pair::parse(&pem)
        .map_err(|cause| format!("the certificate of {name} is unusable: {cause}"))?;
    let store = store.clone();
    blocking(move || Ok(store.save(&pem, Timestamp::now())?)).await?;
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
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"generateName": "csr-"},
        "spec": {"request": request, "signerName": signer, "usages": ["digital signature", usage]},
    }))
}

async fn issued(client: &Client, name: &str) -> Result<Vec<u8>, Cause> {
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
        let outcome = request
            .ok_or_else(|| "was deleted".into())
            .and_then(|request| outcome(&request["status"]));
        if let Some(chain) =
            outcome.map_err(|cause| format!("CertificateSigningRequest {name} {cause}"))?
        {
            return Ok(chain);
        }
    }
}

/// The issued chain, or `None` while the request is pending.
fn outcome(status: &Value) -> Result<Option<Vec<u8>>, String> {
    for condition in status["conditions"].as_array().into_iter().flatten() {
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        if matches!(text("type"), "Denied" | "Failed") {
            return Err(format!(
                "ended as {}: {}: {}",
                text("type"),
                text("reason"),
                text("message")
            ));
        }
    }
    let chain = status["certificate"]
        .as_str()
        .map(|chain| BASE64_STANDARD.decode(chain));
    chain
        .transpose()
        .map_err(|error| format!("has a malformed certificate: {error}"))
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
        let denied = json!({"conditions": [{"type": "Denied", "reason": "Policy", "message": "unknown host"}]});
        assert_eq!(
            outcome(&denied),
            Err("ended as Denied: Policy: unknown host".into())
        );
    }
}
