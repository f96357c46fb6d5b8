//! Approves nodes' requests for client certificates. As upstream, it leaves serving certificates to
//! someone who can check a node's addresses.

use std::rc::Rc;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};

use super::csr_validation::{KUBELET_CLIENT_SIGNER, validate};
use crate::cache::resource::CERTIFICATE_SIGNING_REQUESTS as REQUESTS;
use crate::cache::{Object, Typed, Update};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::views::certificate_signing_request::{APPROVED, CertificateSigningRequest};
use crate::views::{Condition, Time};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// An error, so that the request is tried again: the permission may be about to be granted.
#[derive(Debug, thiserror::Error)]
#[error("the requester may not have a node's certificate")]
struct NotAuthorized;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(REQUESTS);
    cx.run(REQUESTS, reconcile);
}

async fn reconcile(cx: &Context, request: &Rc<Object>) -> Result {
    let approvals = plan(&Typed::new(request)?, cx.now());
    if approvals.is_empty() {
        return Ok(());
    }
    for approval in approvals {
        let answer: SubjectAccessReview = cx.post(REVIEWS, &approval.review).await?;
        if answer.status.is_some_and(|status| status.allowed) {
            cx.update_subresource(&approval.update, "/approval").await?;
            return Ok(());
        }
    }
    Err(Error::controller(NotAuthorized))
}

/// An approval to write if the API server answers the review with yes.
struct Approval {
    review: SubjectAccessReview,
    update: Update<CertificateSigningRequest>,
}

/// The grounds on which the request could be approved, in the order in which to try them.
fn plan(request: &Typed<CertificateSigningRequest>, now: Time) -> Vec<Approval> {
    let CertificateSigningRequest { spec, status } = &**request;
    let is_pending = !status.is_finished() && !status.conditions.is_true(APPROVED);
    if spec.signer_name != KUBELET_CLIENT_SIGNER || !is_pending {
        return Vec::new();
    }
    let permissions: &[&str] = match validate(spec) {
        Ok(parsed) if parsed.user == spec.username => &["selfnodeclient", "nodeclient"],
        Ok(_) => &["nodeclient"],
        Err(_) => &[],
    };
    let approval = |permission: &&str| {
        let message = format!("The requester may create {permission} requests.");
        let approved = Condition::new(APPROVED, true, "AutoApproved", message);
        Some(Approval {
            review: review(request, permission),
            update: request.edit(|request| {
                request.status.conditions.set(approved, now);
            })?,
        })
    };
    permissions.iter().filter_map(approval).collect()
}

/// Asks whether the requester may create this subresource of requests.
fn review(request: &CertificateSigningRequest, subresource: &str) -> SubjectAccessReview {
    let attributes = ResourceAttributes {
        group: Some(REQUESTS.group().into()),
        version: Some("*".into()),
        resource: Some(REQUESTS.plural.to_string()),
        subresource: Some(subresource.into()),
        verb: Some("create".into()),
        ..ResourceAttributes::default()
    };
    SubjectAccessReview {
        spec: SubjectAccessReviewSpec {
            user: Some(request.spec.username.clone()),
            uid: Some(request.spec.uid.clone()),
            groups: Some(request.spec.groups.clone()),
            extra: Some(request.spec.extra.clone()),
            resource_attributes: Some(attributes),
            ..SubjectAccessReviewSpec::default()
        },
        ..SubjectAccessReview::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::auth::csr_validation::fixture;
    use crate::testing::{self, NOW};

    #[test]
    fn only_a_pending_and_valid_request_for_a_node_client_certificate_is_reviewed() {
        let with_condition =
            |it| json!({"status": {"conditions": [{"type": it, "status": "True"}]}});
        let cases: [(_, &[&str]); 7] = [
            (json!({}), &["selfnodeclient", "nodeclient"]),
            (
                json!({"spec": {"username": "system:bootstrap:abc123"}}),
                &["nodeclient"],
            ),
            (
                json!({"spec": {"signerName": "kubernetes.io/kube-apiserver-client"}}),
                &[],
            ),
            (json!({"spec": {"usages": ["cert sign"]}}), &[]),
            (with_condition("Approved"), &[]),
            (with_condition("Denied"), &[]),
            (json!({"status": {"certificate": "AA=="}}), &[]),
        ];
        for (changes, expected) in cases {
            let request = testing::typed(REQUESTS, &testing::with(fixture(), changes.clone()));
            let mut reviewed = Vec::new();
            for approval in plan(&request, NOW) {
                assert!(approval.update.wanted.status.conditions.is_true(APPROVED));
                reviewed.extend(
                    approval
                        .review
                        .spec
                        .resource_attributes
                        .unwrap()
                        .subresource,
                );
            }
            assert_eq!(reviewed, expected, "{changes}");
        }
    }
}
