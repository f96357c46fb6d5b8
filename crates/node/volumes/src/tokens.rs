//! Requests one pod's service account tokens, and refreshes them well before they expire.

use std::{collections::HashMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, ServiceAccountTokenProjection};
use plimsoll_api::Client;
use plimsoll_base::task::blocking;
use plimsoll_node_objects::{OfflineCache, service_account::request_token};
use plimsoll_node_pod::PodExt;
use serde_json::json;

/// A token is refreshed after this long, however long it is valid for.
const MAX_TOKEN_AGE: SignedDuration = SignedDuration::from_hours(24);
/// A token that isn't a JWT doesn't show its lifetime, but the API allows none under ten minutes.
const OPAQUE_TOKEN_AGE: SignedDuration = SignedDuration::from_mins(5);
const CACHE_KIND: &str = "token";

/// Why there is no token, not even an old one.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("failed to fetch token: can't use the kubeconfig: there is none")]
    NoKubeconfig,
    #[error("failed to fetch token: {0}")]
    Request(#[from] plimsoll_api::Error),
}

/// One pod's tokens. Dropping it removes them from the offline cache.
pub struct PodTokens {
    client: Option<Client>,
    cache: OfflineCache,
    /// The key stands for the pod, the audience and the lifetime. The offline cache uses it too.
    by_key: HashMap<String, String>,
    next_refresh: Option<Timestamp>,
}

impl PodTokens {
    pub fn new(client: Option<Client>, cache: OfflineCache) -> Self {
        Self {
            client,
            cache,
            by_key: HashMap::new(),
            next_refresh: None,
        }
    }

    /// Resets [`Self::next_refresh`], before each pass over the pod's volumes.
    pub fn start_pass(&mut self) {
        self.next_refresh = None;
    }

    /// Returns when the first of the tokens that this pass got is due for a refresh.
    pub fn next_refresh(&self) -> Option<Timestamp> {
        self.next_refresh
    }

    /// Returns a token, which is requested only if the last one is due for a refresh. If that
    /// request fails, the last one is returned anyway.
    ///
    /// `file` is where the pod's volume has the token. Reading it saves a request after a restart
    /// of the agent.
    pub async fn get(
        &mut self,
        pod: &Pod,
        projection: &ServiceAccountTokenProjection,
        file: PathBuf,
    ) -> Result<String, TokenError> {
        let uid = pod.uid();
        let key = json!([
            uid.as_str(),
            projection.audience,
            projection.expiration_seconds
        ]);
        let key = key.to_string();
        let last = match self.by_key.get(&key) {
            Some(token) => Some(token.clone()),
            None => {
                let written = blocking(|| std::fs::read_to_string(file)).await;
                written.ok().or_else(|| self.cache.get(CACHE_KIND, &key))
            }
        };
        let token = match last {
            Some(last) if refresh_time(&last).is_some_and(|due| due > Timestamp::now()) => last,
            Some(last) => self.request(pod, projection).await.unwrap_or(last),
            None => self.request(pod, projection).await?,
        };
        self.cache.put(CACHE_KIND, &key, &token);
        self.by_key.insert(key, token.clone());

        let due = refresh_time(&token).or(Timestamp::now().checked_add(OPAQUE_TOKEN_AGE).ok());
        self.next_refresh = self.next_refresh.into_iter().chain(due).min();
        Ok(token)
    }

    async fn request(
        &self,
        pod: &Pod,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<String, TokenError> {
        let client = self.client.as_ref().ok_or(TokenError::NoKubeconfig)?;
        let audience = projection.audience.as_deref();
        Ok(request_token(client, pod, audience, projection.expiration_seconds).await?)
    }
}

impl Drop for PodTokens {
    fn drop(&mut self) {
        for key in self.by_key.keys() {
            self.cache.remove(CACHE_KIND, key);
        }
    }
}

/// Returns when four fifths of a JWT's lifetime are over, or [`MAX_TOKEN_AGE`] if that is sooner.
fn refresh_time(token: &str) -> Option<Timestamp> {
    let payload = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&payload).ok()?;
    let issued = claims.get("iat")?.as_i64()?;
    // The API server extends the usual one-hour token to a year, and puts the expiry that was asked
    // for in `warnafter`.
    let warn_after = claims.pointer("/kubernetes.io/warnafter");
    let expiry = [warn_after, claims.get("exp")]
        .into_iter()
        .find_map(|time| time?.as_i64())?;
    let four_fifths = (expiry.checked_sub(issued)? / 5).saturating_mul(4);
    let age = SignedDuration::from_secs(four_fifths).min(MAX_TOKEN_AGE);
    Timestamp::from_second(issued).ok()?.checked_add(age).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(claims: serde_json::Value) -> Option<i64> {
        refresh_time(&format!(
            "e30.{}.sig",
            BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
        ))
        .map(|due| due.as_second())
    }

    #[test]
    fn a_token_is_renewed_at_four_fifths_of_its_true_life() {
        assert_eq!(due(json!({"iat": 1000, "exp": 1600})), Some(1480));
        assert_eq!(
            due(json!({"iat": 0, "exp": 31_536_000, "kubernetes.io": {"warnafter": 3600}})),
            Some(2880)
        );
        assert_eq!(due(json!({"iat": 0, "exp": 31_536_000})), Some(86_400));
        assert_eq!(refresh_time("torn"), None);
    }
}
