//! Creates one PodCertificateRequest, and waits for its signer's answer.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodCertificateProjection};
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_node_pod::PodExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    PodTurn,
    key::{KeyError, PodKey},
};
use crate::{
    certificates_api::{DiscoveryError, served_version, version_path},
    service_account::{self, MetadataOnly, outlasting_authorizer_lag},
};

const RESOURCE: &str = "podcertificaterequests";
/// The minor version of Kubernetes from which `v1beta1` has `stubPKCS10Request`.
const FIRST_MINOR_WITH_STUB: u32 = 36;

/// Why a request got no answer. Another request may.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error("can't request a certificate: {0}")]
    Api(#[from] plimsoll_api::Error),
    #[error("the PodCertificateRequest was deleted before its signer answered")]
    Deleted,
}

pub enum Answer {
    Issued(Issued),
    /// The signer has denied the request or has failed, for good.
    Refused {
        /// `Denied` or `Failed`.
        condition: &'static str,
        message: String,
    },
}

pub struct Issued {
    pub chain: String,
    pub begin_refresh_at: Timestamp,
    pub not_after: Timestamp,
}

/// The fields that we read, which are the same in every version.
#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    certificate_chain: String,
    begin_refresh_at: Option<Timestamp>,
    not_after: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    reason: String,
    message: String,
}

impl Status {
    fn into_answer(self, request: &str) -> Option<Answer> {
        let find = |name| self.conditions.iter().find(|it| it.r#type == name);
        for (condition, verb) in [("Denied", "was denied"), ("Failed", "failed")] {
            if let Some(it) = find(condition) {
                let cause = format!("reason={:?}, message={:?}", it.reason, it.message);
                let message = format!("PodCertificateRequest {request} {verb}, {cause}");
                return Some(Answer::Refused { condition, message });
            }
        }
        find("Issued")?;
        Some(Answer::Issued(Issued {
            chain: self.certificate_chain,
            begin_refresh_at: self.begin_refresh_at?,
            not_after: self.not_after?,
        }))
    }
}

/// Who asks for which certificate.
pub struct Requester<'a> {
    pub client: &'a Client,
    pub node_name: &'a str,
    pub pod: &'a Pod,
    pub projection: &'a PodCertificateProjection,
}

impl Requester<'_> {
    /// Waits for as long as the signer takes.
    pub async fn request(&self, key: &PodKey, turn: &PodTurn) -> Result<Answer, RequestError> {
        let turn = turn.0.lock().await;
        let version = served_version(self.client, RESOURCE).await?;
        let body = self.body(version, key).await?;
        let namespace = escape(self.pod.namespace());
        let path = format!(
            "{}/namespaces/{namespace}/{RESOURCE}",
            version_path(version)
        );
        let created = outlasting_authorizer_lag(|| self.client.post::<MetadataOnly>(&path, &body));
        let name = created.await?.metadata.name.unwrap_or_default();
        drop(turn);
        self.answer(&path, &name).await
    }

    async fn body(&self, version: &str, key: &PodKey) -> Result<Value, RequestError> {
        let (client, pod) = (self.client, self.pod);
        let account = service_account::get(client, pod).await?;
        let node_path = format!("/api/v1/nodes/{}", escape(self.node_name));
        let node = client.get::<MetadataOnly>(&node_path).await?.metadata;
        let server: Value = client.get("/version").await?;
        let minor = server.get("minor").and_then(Value::as_str);
        let mut spec = key_fields(key, pod, takes_stub(version, minor.unwrap_or_default()))?;
        spec.extend([
            ("signerName", json!(self.projection.signer_name)),
            ("podName", json!(pod.name())),
            ("podUID", json!(pod.uid().as_str())),
            ("serviceAccountName", json!(account.name)),
            ("serviceAccountUID", json!(account.uid)),
            ("nodeName", json!(self.node_name)),
            ("nodeUID", json!(node.uid)),
            (
                "maxExpirationSeconds",
                json!(self.projection.max_expiration_seconds),
            ),
        ]);
        // Only a server that has this field lets a pod have the annotations.
        if let Some(annotations) = &self.projection.user_annotations {
            spec.push(("unverifiedUserAnnotations", json!(annotations)));
        }
        let uid = pod.uid();
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": uid.as_str()});
        Ok(json!({
            "metadata": {"generateName": "req-", "ownerReferences": [owner]},
            "spec": Value::from_iter(spec),
        }))
    }

    async fn answer(&self, collection: &str, name: &str) -> Result<Answer, RequestError> {
        // The Node authorizer allows the watch only with the node's name in its selector.
        let selector = format!("spec.nodeName={},metadata.name={name}", self.node_name);
        let path = format!("{collection}?fieldSelector={}", escape(&selector));
        let mut watch = self.client.watch::<Request>(&path);
        let full_name = format!("{}/{name}", self.pod.namespace());
        loop {
            let request = match watch.try_next().await {
                Ok(WatchEvent::Listed(mut all)) => all.pop().ok_or(RequestError::Deleted)?,
                Ok(WatchEvent::Changed(request)) => request,
                Ok(WatchEvent::Deleted(_)) => return Err(RequestError::Deleted),
                // An upgrade of the server has removed this version.
                Err(error) if error.is_not_found() => return Err(error.into()),
                Err(_) => continue,
            };
            if let Some(answer) = request.status.into_answer(&full_name) {
                return Ok(answer);
            }
        }
    }
}

/// Whether this version of the API, on a server of this minor version, has `stubPKCS10Request`.
fn takes_stub(version: &str, server_minor: &str) -> bool {
    match version {
        "v1alpha1" => false,
        // Some distributions add a `+`.
        "v1beta1" => {
            let minor = server_minor.trim_end_matches('+').parse::<u32>();
            minor.is_ok_and(|minor| minor >= FIRST_MINOR_WITH_STUB)
        }
        _ => true,
    }
}

/// Returns the fields of a request's spec that give the public key, and prove that we hold the
/// private one.
fn key_fields(
    key: &PodKey,
    pod: &Pod,
    as_stub: bool,
) -> Result<Vec<(&'static str, Value)>, KeyError> {
    let encoded = |bytes: &[u8]| json!(BASE64_STANDARD.encode(bytes));
    if as_stub {
        return Ok(vec![("stubPKCS10Request", encoded(&key.stub_request()?))]);
    }
    let proof = key.proof_of_possession(pod.uid().as_str())?;
    Ok(vec![
        ("pkixPublicKey", encoded(&key.public_der)),
        ("proofOfPossession", encoded(&proof)),
    ])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::certificates::v1::PodCertificateRequestSpec;

    use super::*;

    #[test]
    fn each_server_gets_the_proof_that_it_knows() {
        for (version, minor, expected) in [
            ("v1alpha1", "34", false),
            ("v1beta1", "35", false),
            ("v1beta1", "36+", true),
            ("v1", "37", true),
        ] {
            assert_eq!(takes_stub(version, minor), expected, "{version} {minor}");
        }
    }

    #[test]
    fn the_stub_is_in_the_field_that_the_stable_api_has_for_it() {
        let key = PodKey::generate("ED25519").unwrap();
        let fields = Value::from_iter(key_fields(&key, &Pod::default(), true).unwrap());
        let spec: PodCertificateRequestSpec = serde_json::from_value(fields).unwrap();
        assert_eq!(spec.stub_pkc_s10_request.0, key.stub_request().unwrap());
    }
}
