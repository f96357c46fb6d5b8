//! Signs the ConfigMap `cluster-info` with each bootstrap token, so that a joining node can trust
//! it.

use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

use super::bootstrap_token::{SigningToken, signing_token};
use crate::cache::resource::{BOOTSTRAP_TOKENS, CLUSTER_INFO};
use crate::cache::{Object, Typed, Update};
use crate::engine::Context;
use crate::error::Result;
use crate::views::Time;
use crate::views::config_map::ConfigMap;
use crate::views::secret::Secret;

/// With a token's ID after it, the key of that token's signature.
const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(CLUSTER_INFO);
    cx.on_change(BOOTSTRAP_TOKENS, |cx, _| {
        cx.enqueue_all(cx.cache.list(CLUSTER_INFO))
    });
    cx.run(CLUSTER_INFO, reconcile);
}

async fn reconcile(cx: &Context, cluster_info: &Rc<Object>) -> Result {
    let secrets = cx.cache.list(BOOTSTRAP_TOKENS);
    let secrets: Vec<_> = secrets.iter().filter_map(|it| it.view().ok()).collect();
    let plan = plan(&Typed::new(cluster_info)?, &secrets, cx.now());
    if let Some(time) = plan.next_expiration {
        cx.enqueue_at(&cluster_info.key, time);
    }
    if let Some(update) = plan.update {
        cx.update(&update).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Plan {
    update: Option<Update<ConfigMap>>,
    /// When the first of the signatures is to be taken off.
    next_expiration: Option<Time>,
}

fn plan(cluster_info: &Typed<ConfigMap>, secrets: &[Secret], now: Time) -> Plan {
    let Some(kubeconfig) = cluster_info.data.get("kubeconfig") else {
        return Plan::default();
    };
    let tokens: Vec<_> = secrets
        .iter()
        .filter_map(|it| signing_token(it, now))
        .collect();
    let update = cluster_info.edit(|ConfigMap { data, .. }| {
        data.retain(|key, _| !key.starts_with(SIGNATURE_PREFIX));
        for token in &tokens {
            data.insert(
                format!("{SIGNATURE_PREFIX}{}", token.id),
                sign(kubeconfig, token),
            );
        }
    });
    Plan {
        update,
        next_expiration: tokens.iter().filter_map(|token| token.expiration).min(),
    }
}

/// A JSON Web Signature without its payload.
fn sign(content: &str, token: &SigningToken) -> String {
    // An ID has only letters and digits, so it needs no escaping.
    let header = format!(r#"{{"alg":"HS256","kid":"{}"}}"#, token.id);
    let header = BASE64_URL_SAFE_NO_PAD.encode(header);
    let payload = BASE64_URL_SAFE_NO_PAD.encode(content);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &token.secret);
    let tag = hmac::sign(&key, format!("{header}.{payload}").as_bytes());
    format!("{header}..{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::auth::bootstrap_token::fixture;
    use crate::testing::{self, NOW};

    #[test]
    fn there_is_a_signature_for_each_valid_token_and_no_other() {
        let data = json!({"kubeconfig": "text", "jws-kubeconfig-gone00": "old"});
        let unsigned = testing::typed(CLUSTER_INFO, &json!({"metadata": {}, "data": data}));
        let soon = NOW.plus_seconds(1);
        let cases: [(_, &[&str], _); 2] = [
            (soon, &["jws-kubeconfig-abc123", "kubeconfig"], Some(soon)),
            (NOW, &["kubeconfig"], None),
        ];
        for (expiration, keys, next_expiration) in cases {
            let secrets = [fixture(&expiration.to_string())];
            let first = plan(&unsigned, &secrets, NOW);
            let update = first.update.unwrap();
            assert_eq!(Vec::from_iter(update.wanted.data.keys()), keys);
            assert_eq!(first.next_expiration, next_expiration);
            let signed = testing::typed(CLUSTER_INFO, &testing::written(&update));
            assert_eq!(plan(&signed, &secrets, NOW).update, None);
        }
    }
}
