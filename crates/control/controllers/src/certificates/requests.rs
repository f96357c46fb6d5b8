//! CertificateSigningRequests: approving nodes' requests for client certificates, and signing.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use plimsoll_pki::{BACKDATE, SigningRequest};

use super::decoded;
use crate::engine::*;

const NODE_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SHORTEST_LIFE: Duration = Duration::from_secs(600);
const LONG_LIFE: Duration = Duration::from_secs(8 * 3600);

/// The request, if it asks for no more than its signer gives.
fn vet(spec: &Value) -> Result<SigningRequest, String> {
    let pem = decoded(&spec["request"]).map_err(|why| format!("spec.request: {why}"))?;
    let request = SigningRequest::parse_admitted(&pem).map_err(|cause| cause.to_string())?;
    let (purpose, is_for_node) = match spec["signerName"].text() {
        NODE_CLIENT => ("client auth", true),
        "kubernetes.io/kubelet-serving" => ("server auth", true),
        "kubernetes.io/kube-apiserver-client" => ("client auth", false),
        _ => return Ok(request),
    };
    let has = |usage: &str| spec["usages"].items().contains(&json!(usage));
    let is_allowed =
        |usage: &&Value| [purpose, "digital signature", "key encipherment"].contains(&usage.text());
    let problem = if let Some(usage) = spec["usages"]
        .items()
        .iter()
        .find(|usage| !is_allowed(usage))
    {
        format!("the usage {usage} is not allowed")
    } else if !has(purpose) || (is_for_node && !has("digital signature")) {
        format!("the usages must include \"{purpose}\", and for a node \"digital signature\"")
    } else if !is_for_node {
        return Ok(request);
    } else if request.groups != ["system:nodes"] || !request.user.starts_with("system:node:") {
        "the subject must be system:node:NAME, in the one organization system:nodes".into()
    } else if request.other_names > 0 || request.hosts.is_empty() == (purpose == "server auth") {
        "a node's serving certificate needs DNS names or addresses, and no other alternative names \
         are allowed"
            .into()
    } else {
        return Ok(request);
    };
    Err(problem)
}

/// As upstream, it leaves serving certificates to someone who can check a node's addresses.
pub fn start_approving(cx: &Rc<Context>) {
    cx.follow(SIGNING_REQUESTS);
    cx.reconcile(SIGNING_REQUESTS, async |cx, object| {
        let mut whole = object.json();
        let spec = &whole["spec"];
        let is_decided = ["Approved", "Denied", "Failed"].into_iter().any(|kind| whole["status"].is(kind));
        let is_open = spec["signerName"] == NODE_CLIENT && !is_decided && whole["status"]["certificate"].is_null();
        let Some(request) = is_open.then(|| vet(spec).ok()).flatten() else { return Ok(()) };
        for right in ["selfnodeclient", "nodeclient"].into_iter().skip(usize::from(spec["username"] != request.user)) {
            let wanted = json!({"group": "certificates.k8s.io", "resource": SIGNING_REQUESTS.plural, "subresource": right, "verb": "create", "version": "*"});
            let review = json!({"spec": {"user": spec["username"], "uid": spec["uid"], "groups": spec["groups"], "extra": spec["extra"], "resourceAttributes": wanted}});
            if cx.call(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?["status"]["allowed"] == true {
                set_condition(&mut whole["status"], "Approved", "True", "AutoApproved", &format!("The requester may create {right} requests."));
                return cx.put(object, "/approval", &whole).await.map(drop);
            }
        }
        // The right may be about to be granted.
        Err(Error::Malformed("the requester may not have a node's certificate".into()))
    });
}

pub fn start_signing(cx: &Rc<Context>) {
    cx.follow(SIGNING_REQUESTS);
    cx.reconcile(SIGNING_REQUESTS, async |cx, object| {
        let whole = object.json();
        let (spec, mut status) = (&whole["spec"], whole["status"].clone());
        let is_due = status.is("Approved")
            && !status.is("Denied")
            && !status.is("Failed")
            && status["certificate"].is_null();
        let Some(signer) = is_due
            .then(|| cx.args.signing.authority(spec["signerName"].text()))
            .flatten()
        else {
            return Ok(());
        };
        match vet(spec) {
            Ok(request) => {
                let life = life(
                    spec["expirationSeconds"].as_u64(),
                    cx.args.signing.cluster_signing_duration,
                );
                let usages: Vec<_> = spec["usages"].items().iter().map(Json::text).collect();
                let signed = signer.and_then(|signer| Ok(signer.sign(&request, &usages, life)?));
                status["certificate"] = json!(
                    BASE64_STANDARD
                        .encode(signed.map_err(|cause| Error::Malformed(cause.to_string()))?)
                );
            }
            Err(why) => drop(set_condition(
                &mut status,
                "Failed",
                "True",
                "SignerValidationFailure",
                &why,
            )),
        }
        cx.put_status(object, whole, status).await
    });
}

/// A long life includes the minutes by which the certificate is backdated, and a short one doesn't.
fn life(wanted: Option<u64>, longest: Duration) -> Duration {
    let life = wanted.map_or(longest, |seconds| {
        Duration::from_secs(seconds).max(SHORTEST_LIFE).min(longest)
    });
    if life < LONG_LIFE {
        life
    } else {
        life.saturating_sub(BACKDATE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_not_base64_is_refused_as_that() {
        assert!(vet(&json!({"request": "?"})).is_err_and(|why| why.contains("not base64")));
    }

    #[test]
    fn a_certificate_lasts_as_long_as_asked_within_the_limits() {
        let lives = [None, Some(1), Some(3600), Some(u64::MAX)]
            .map(|it| life(it, Duration::from_secs(86400)).as_secs());
        assert_eq!(lives, [86100, 600, 3600, 86100]);
    }
}
