//! What each of Kubernetes' signers allows a CertificateSigningRequest to ask for.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_pki::SigningRequest;

use crate::views::certificate_signing_request::CertificateSigningRequestSpec;

pub const KUBELET_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const KUBELET_SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

const CLIENT_AUTH: &str = "client auth";
const SERVER_AUTH: &str = "server auth";
const DIGITAL_SIGNATURE: &str = "digital signature";

#[derive(Debug, thiserror::Error)]
pub enum InvalidRequest {
    #[error("spec.request: it is not base64: {0}")]
    NotBase64(#[from] base64::DecodeError),
    #[error(transparent)]
    Malformed(#[from] plimsoll_pki::Error),
    #[error("the usage {0:?} is not allowed")]
    ForbiddenUsage(String),
    #[error("the usages must include {0:?}, and for a node \"digital signature\"")]
    MissingUsage(&'static str),
    #[error("the subject must be system:node:NAME, in the one organization system:nodes")]
    NotANode,
    #[error(
        "a node's serving certificate needs DNS names or addresses, and no other alternative \
         names are allowed"
    )]
    AlternativeNames,
}

/// Parses the request, and checks that it asks for no more than its signer gives.
pub fn validate(spec: &CertificateSigningRequestSpec) -> Result<SigningRequest, InvalidRequest> {
    let request = SigningRequest::parse_admitted(&BASE64_STANDARD.decode(&spec.request)?)?;
    let (purpose, is_for_node) = match spec.signer_name.as_str() {
        KUBELET_CLIENT_SIGNER => (CLIENT_AUTH, true),
        KUBELET_SERVING_SIGNER => (SERVER_AUTH, true),
        CLIENT_SIGNER => (CLIENT_AUTH, false),
        _ => return Ok(request),
    };
    let allowed = [purpose, DIGITAL_SIGNATURE, "key encipherment"];
    if let Some(usage) = spec
        .usages
        .iter()
        .find(|it| !allowed.contains(&it.as_str()))
    {
        return Err(InvalidRequest::ForbiddenUsage(usage.clone()));
    }
    let has_usage = |usage: &str| spec.usages.iter().any(|it| it == usage);
    if !has_usage(purpose) || (is_for_node && !has_usage(DIGITAL_SIGNATURE)) {
        return Err(InvalidRequest::MissingUsage(purpose));
    }
    if !is_for_node {
        return Ok(request);
    }
    if request.groups != ["system:nodes"] || !request.user.starts_with("system:node:") {
        return Err(InvalidRequest::NotANode);
    }
    let needs_hosts = purpose == SERVER_AUTH;
    if request.other_names > 0 || request.hosts.is_empty() == needs_hosts {
        return Err(InvalidRequest::AlternativeNames);
    }
    Ok(request)
}

/// A valid request for the client certificate of the node `n`, made by that node.
#[cfg(test)]
pub fn fixture() -> serde_json::Value {
    let mut params = rcgen::CertificateParams::default();
    let subject = &mut params.distinguished_name;
    subject.push(rcgen::DnType::CommonName, "system:node:n");
    subject.push(rcgen::DnType::OrganizationName, "system:nodes");
    let request = params.serialize_request(&plimsoll_pki::new_key().unwrap());
    let spec = serde_json::json!({
        "request": BASE64_STANDARD.encode(request.unwrap().pem().unwrap()),
        "signerName": KUBELET_CLIENT_SIGNER,
        "usages": [CLIENT_AUTH, DIGITAL_SIGNATURE],
        "username": "system:node:n",
    });
    serde_json::json!({"metadata": {}, "spec": spec})
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_request_may_ask_only_for_what_its_signer_gives() {
        let serving = [SERVER_AUTH, DIGITAL_SIGNATURE];
        for (changes, expected) in [
            (json!({}), "valid"),
            (json!({"request": "?"}), "not base64"),
            (
                json!({"usages": serving}),
                "the usage \"server auth\" is not allowed",
            ),
            (json!({"usages": [CLIENT_AUTH]}), "must include"),
            (
                json!({"usages": [CLIENT_AUTH], "signerName": CLIENT_SIGNER}),
                "valid",
            ),
            (
                json!({"usages": serving, "signerName": KUBELET_SERVING_SIGNER}),
                "needs DNS names",
            ),
        ] {
            let spec = testing::view(&testing::with(fixture()["spec"].take(), changes));
            let outcome = validate(&spec).map_or_else(|why| why.to_string(), |_| "valid".into());
            assert!(outcome.contains(expected), "{outcome}");
        }
    }
}
