//! One pod's service-account tokens, renewed well before they expire.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ServiceAccountTokenProjection;
use plimsoll_api::{Error, escape};
use plimsoll_base::Backoff;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{context::Scope, manifest::Manifest};

const LONGEST_USE: SignedDuration = SignedDuration::from_hours(24);
/// The authoriser refuses for a moment after a pod is bound, until it has seen the pod itself.
const PASSING: Duration = Duration::from_secs(2);

pub struct Tokens {
    scope: Scope,
    by_key: HashMap<String, String>,
}

impl Tokens {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            by_key: HashMap::new(),
        }
    }

    /// A token, and when to ask again. `written` gives the one in the pod's volume, which saves a
    /// request after a restart of the agent. With the API away, the last token is better than none.
    pub async fn get(
        &mut self,
        wanted: &ServiceAccountTokenProjection,
        written: impl Future<Output = Option<String>>,
    ) -> Result<(String, Timestamp), String> {
        let cache = &self.scope.context.cache;
        let key = json!([
            self.scope.pod.uid().as_str(),
            wanted.audience,
            wanted.expiration_seconds
        ])
        .to_string();
        let old = match self.by_key.get(&key) {
            Some(token) => Some(token.clone()),
            None => written.await.or_else(|| cache.get("token", &key)),
        };
        let fresh = old
            .clone()
            .filter(|token| renewal(token).is_some_and(|due| due > Timestamp::now()));
        let token = match fresh {
            Some(token) => token,
            None => match self.request(wanted).await {
                Ok(token) => token,
                Err(error) => old.ok_or_else(|| format!("failed to fetch token: {error}"))?,
            },
        };
        cache.put("token", &key, &token);
        self.by_key.insert(key, token.clone());
        // A token that isn't a JWT tells nothing of its lifetime, which is at least ten minutes.
        let due =
            renewal(&token).unwrap_or_else(|| Timestamp::now() + SignedDuration::from_mins(5));
        Ok((token, due))
    }

    async fn request(&self, wanted: &ServiceAccountTokenProjection) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Answer {
            status: Issued,
        }
        #[derive(Deserialize)]
        struct Issued {
            token: String,
        }
        let pod = &self.scope.pod;
        let client = self
            .scope
            .context
            .client
            .as_ref()
            .ok_or_else(|| Error::Kubeconfig("there is none".into()))?;
        let account = pod
            .spec()
            .service_account_name
            .as_deref()
            .unwrap_or("default");
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts/{}/token",
            escape(pod.namespace()),
            escape(account)
        );
        let request = json!({"spec": {
            "audiences": Vec::from_iter(wanted.audience.iter().filter(|audience| !audience.is_empty())),
            "expirationSeconds": wanted.expiration_seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid().as_str()},
        }});
        let (began, mut pauses) = (
            Instant::now(),
            Backoff::new(Duration::from_millis(2), PASSING),
        );
        loop {
            match client.post::<Answer>(&path, &request).await {
                Err(error)
                    if matches!(error.code(), Some(403 | 404)) && began.elapsed() < PASSING =>
                {
                    pauses.wait().await
                }
                answer => return answer.map(|answer| answer.status.token),
            }
        }
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        for key in self.by_key.keys() {
            self.scope.context.cache.remove("token", key);
        }
    }
}

/// When four fifths of the token's life are over, or a day.
fn renewal(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    let issued = claims["iat"].as_i64()?;
    // The API server stretches the usual one-hour token to a year, and keeps the true end under
    // this name.
    let end = claims["kubernetes.io"]["warnafter"]
        .as_i64()
        .or(claims["exp"].as_i64())?;
    let usable = SignedDuration::from_secs(end.checked_sub(issued)? / 5 * 4).min(LONGEST_USE);
    Timestamp::from_second(issued)
        .ok()?
        .checked_add(usable)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(claims: serde_json::Value) -> Option<i64> {
        renewal(&format!(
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
        assert_eq!(renewal("torn"), None);
    }
}
