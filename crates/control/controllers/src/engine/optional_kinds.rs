//! Kinds that an API server serves only behind a feature gate, and in a version that depends on its
//! own. An upgrade of the server may change both while we run.

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};

use super::Context;
use crate::cache::{Key, Resource};
use crate::error::Result;

/// How often a controller looks for its kind again.
pub const OPTIONAL_KINDS_PERIOD: Duration = Duration::from_secs(300);
/// The garbage collector runs discovery a little more often than this, so looking costs no request.
const DISCOVERY_AGE: Duration = Duration::from_secs(330);
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

impl Context {
    /// `wanted` in the version that the API server prefers. `None` if the server lacks the kind, or
    /// this controller lacks the role that lets it delete such objects.
    pub async fn find_optional(&self, wanted: &Resource) -> Result<Option<Resource>> {
        let discovered = self.cache.discovery.within(DISCOVERY_AGE).await?;
        let Some(served) = discovered.preferred(&wanted.api_version, &wanted.kind) else {
            return Ok(None);
        };
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(ResourceAttributes {
                    group: Some(wanted.group().into()),
                    resource: Some(wanted.plural.to_string()),
                    verb: Some("delete".into()),
                    ..Default::default()
                }),
                ..Default::default()
            },
            ..Default::default()
        };
        let answer: SelfSubjectAccessReview = self.post(REVIEWS, &review).await?;
        let is_allowed = answer.status.is_some_and(|status| status.allowed);
        Ok(is_allowed.then(|| Resource {
            api_version: served.api_version.clone(),
            ..wanted.clone()
        }))
    }

    /// Watches a kind that was found while the controller runs, and enqueues `key` for each change.
    /// The caller must wait for the kind's first list.
    pub fn watch_optional(self: &Rc<Self>, resource: &Resource, key: Key) {
        let handler = self.bind(Box::new(move |cx, _| cx.enqueue(key.clone())));
        self.cache.add_handler(resource, handler);
    }
}
