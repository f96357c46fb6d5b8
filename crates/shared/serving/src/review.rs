//! Delegates authentication and authorization to the API server, with TokenReviews and
//! SubjectAccessReviews.

use std::time::Duration;

use http::StatusCode;
use plimsoll_api::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::UserInfo;
use crate::cache::Cache;
use crate::reply::HttpError;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone who can reach the port can cause reviews, by sending tokens or by sending none. This many
/// run at a time, so that they can't crowd out the component's own requests.
const MAX_UNAUTHENTICATED_REVIEWS: usize = 32;

/// Authenticates bearer tokens, and caches the answers.
pub struct TokenReviews {
    client: Client,
    ttl: Duration,
    cache: Cache<Option<UserInfo>>,
    in_flight: Semaphore,
}

impl TokenReviews {
    /// Each answer is cached for `ttl`.
    pub fn new(client: Client, ttl: Duration) -> Self {
        Self {
            client,
            ttl,
            cache: Cache::new(),
            in_flight: Semaphore::new(MAX_UNAUTHENTICATED_REVIEWS),
        }
    }

    /// Returns the token's user, or `None` if the API server doesn't accept the token.
    pub async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, HttpError> {
        if let Some(user) = self.cache.get(token) {
            return Ok(user);
        }
        let _permit = try_acquire(&self.in_flight, "tokens")?;
        let spec = json!({"token": token});
        let status = review(&self.client, "authentication.k8s.io", "TokenReview", spec).await?;
        let user = status.authenticated.then_some(status.user);
        self.cache.put(token, user.clone(), self.ttl);
        Ok(user)
    }
}

/// Authorizes requests, and caches the answers.
pub struct AccessReviews {
    client: Client,
    allowed_ttl: Duration,
    denied_ttl: Duration,
    cache: Cache<bool>,
    anonymous_in_flight: Semaphore,
}

impl AccessReviews {
    /// The durations say how long each kind of answer is cached.
    pub fn new(client: Client, allowed_ttl: Duration, denied_ttl: Duration) -> Self {
        Self {
            client,
            allowed_ttl,
            denied_ttl,
            cache: Cache::new(),
            anonymous_in_flight: Semaphore::new(MAX_UNAUTHENTICATED_REVIEWS),
        }
    }

    /// Whether `user` may do what `attributes` describe. `field` is the review's field that takes
    /// them: `resourceAttributes` or `nonResourceAttributes`.
    pub async fn allows(
        &self,
        user: &UserInfo,
        field: &str,
        attributes: Value,
    ) -> Result<bool, HttpError> {
        let spec = json!({
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            field: attributes,
        });
        let key = spec.to_string();
        if let Some(allowed) = self.cache.get(&key) {
            return Ok(allowed);
        }
        let _permit = if user.is_anonymous() {
            Some(try_acquire(&self.anonymous_in_flight, "anonymous callers")?)
        } else {
            None
        };
        let kind = "SubjectAccessReview";
        let status = review(&self.client, "authorization.k8s.io", kind, spec).await?;
        let ttl = if status.allowed {
            self.allowed_ttl
        } else {
            self.denied_ttl
        };
        self.cache.put(&key, status.allowed, ttl);
        Ok(status.allowed)
    }
}

fn try_acquire<'a>(limit: &'a Semaphore, what: &str) -> Result<SemaphorePermit<'a>, HttpError> {
    limit.try_acquire().map_err(|_| {
        let message = format!("too many {what} are being checked\n");
        HttpError(StatusCode::TOO_MANY_REQUESTS, message)
    })
}

/// The fields that we read in the status of either kind of review.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewStatus {
    authenticated: bool,
    user: UserInfo,
    allowed: bool,
}

async fn review(
    client: &Client,
    group: &str,
    kind: &str,
    spec: Value,
) -> Result<ReviewStatus, HttpError> {
    #[derive(Deserialize)]
    struct Review {
        status: ReviewStatus,
    }
    let path = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
    let body = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
    let cause = match tokio::time::timeout(TIMEOUT, client.post(&path, &body)).await {
        Ok(Ok(Review { status })) => return Ok(status),
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    // The cause may name hosts and users, so it goes to the log and not to the caller.
    tracing::warn!("a {kind} failed: {cause}");
    Err(HttpError(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("the API server gave no answer to a {kind}\n"),
    ))
}
