//! Asks the API server whose a token is, and what a user may do.

use std::time::Duration;

use http::StatusCode;
use plimsoll_api::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::User;
use crate::cache::Cache;
use crate::reply::Refusal;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can send tokens or come without one, and must not be able to crowd out the program's own
/// requests that way.
const MAX_REVIEWS_FOR_STRANGERS: usize = 32;

/// The fields that we read of either kind of review.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    authenticated: bool,
    user: User,
    allowed: bool,
}

async fn review(client: &Client, group: &str, kind: &str, spec: Value) -> Result<Verdict, Refusal> {
    #[derive(Deserialize)]
    struct Review {
        status: Verdict,
    }
    let path = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
    let body = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
    let cause = match tokio::time::timeout(TIMEOUT, client.post(&path, &body)).await {
        Ok(Ok(Review { status })) => return Ok(status),
        Ok(Err(error)) => error.to_string(),
        Err(late) => late.to_string(),
    };
    // The cause may name hosts and users, and the caller is a stranger so far.
    tracing::warn!("a {kind} failed: {cause}");
    Err(Refusal(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("the API server gave no answer to a {kind}\n"),
    ))
}

pub struct TokenReviews {
    client: Client,
    lifetime: Duration,
    cache: Cache<Option<User>>,
    room: Semaphore,
}

impl TokenReviews {
    pub fn new(client: Client, lifetime: Duration) -> Self {
        Self {
            client,
            lifetime,
            cache: Cache::new(),
            room: Semaphore::new(MAX_REVIEWS_FOR_STRANGERS),
        }
    }

    pub async fn identify(&self, token: &str) -> Result<Option<User>, Refusal> {
        if let Some(user) = self.cache.get(token) {
            return Ok(user);
        }
        let Ok(_place) = self.room.try_acquire() else {
            return Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "too many tokens are being checked\n".into(),
            ));
        };
        let verdict = review(
            &self.client,
            "authentication.k8s.io",
            "TokenReview",
            json!({"token": token}),
        )
        .await?;
        let user = verdict.authenticated.then_some(verdict.user);
        self.cache.put(token, user.clone(), self.lifetime);
        Ok(user)
    }
}

pub struct AccessReviews {
    client: Client,
    allowed_for: Duration,
    denied_for: Duration,
    cache: Cache<bool>,
    room_for_anonymous: Semaphore,
}

impl AccessReviews {
    /// The durations say how long each answer is remembered.
    pub fn new(client: Client, allowed_for: Duration, denied_for: Duration) -> Self {
        Self {
            client,
            allowed_for,
            denied_for,
            cache: Cache::new(),
            room_for_anonymous: Semaphore::new(MAX_REVIEWS_FOR_STRANGERS),
        }
    }

    /// `field` is `resourceAttributes` or `nonResourceAttributes`.
    pub async fn allows(
        &self,
        user: &User,
        field: &str,
        attributes: Value,
    ) -> Result<bool, Refusal> {
        let spec = json!({
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra, field: attributes,
        });
        let key = spec.to_string();
        if let Some(allowed) = self.cache.get(&key) {
            return Ok(allowed);
        }
        let place = user
            .is_anonymous()
            .then(|| self.room_for_anonymous.try_acquire())
            .transpose();
        let Ok(_place) = place else {
            return Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "too many anonymous callers are being checked\n".into(),
            ));
        };
        let allowed = review(
            &self.client,
            "authorization.k8s.io",
            "SubjectAccessReview",
            spec,
        )
        .await?
        .allowed;
        self.cache.put(
            &key,
            allowed,
            if allowed {
                self.allowed_for
            } else {
                self.denied_for
            },
        );
        Ok(allowed)
    }
}
