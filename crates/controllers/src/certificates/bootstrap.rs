//! Bootstrap tokens: signing `cluster-info` with each, so that a joining node can trust it, and removing expired ones.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

use super::decoded;
use crate::engine::*;

const SIGNATURE: &str = "jws-kubeconfig-";

/// One whose time can't be read has expired.
fn expiry(data: &Value) -> Option<i64> {
    Some(decoded(&data["expiration"]))
        .filter(|text| !text.is_empty())
        .map(|text| json!(text).time().unwrap_or_default())
}

pub fn start_cleaning(cx: &Rc<Context>) {
    cx.follow(BOOTSTRAP_TOKENS);
    cx.reconcile(BOOTSTRAP_TOKENS, async |cx, secret| {
        match expiry(&secret.json()["data"]) {
            Some(end) if now() < end => cx.wake_at(&secret.key, end),
            Some(_) => cx.delete_unchanged(secret, Propagation::Background).await?,
            None => {}
        }
        Ok(())
    });
}

pub fn start_signing(cx: &Rc<Context>) {
    cx.follow(CLUSTER_INFO);
    cx.on(BOOTSTRAP_TOKENS, |cx, _| cx.wake_all(cx.store.all(CLUSTER_INFO)));
    cx.reconcile(CLUSTER_INFO, async |cx, info| {
        let mut whole = info.json();
        let Some(content) = whole["data"]["kubeconfig"].as_str() else { return Ok(()) };
        let unsigned = whole["data"].entries().filter(|(key, _)| !key.starts_with(SIGNATURE));
        let mut data: Value = unsigned.map(|(key, value)| (key.clone(), value.clone())).collect();
        for secret in cx.store.all(BOOTSTRAP_TOKENS) {
            let token = &secret.json()["data"];
            let (id, key) = (decoded(&token["token-id"]), decoded(&token["token-secret"]));
            let signs =
                decoded(&token["usage-bootstrap-signing"]) == "true" && expiry(token).is_none_or(|end| now() < end);
            if signs && !key.is_empty() && secret.name().strip_prefix("bootstrap-token-") == Some(&id) {
                expiry(token).inspect(|end| cx.wake_at(&info.key, *end));
                let [header, payload] = [&json!({"alg": "HS256", "kid": id}).to_string(), content]
                    .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
                let tag = hmac::sign(
                    &hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()),
                    format!("{header}.{payload}").as_bytes(),
                );
                data[format!("{SIGNATURE}{id}")] = json!(format!("{header}..{}", BASE64_URL_SAFE_NO_PAD.encode(tag)));
            }
        }
        if data == whole["data"] {
            return Ok(());
        }
        whole["data"] = data;
        cx.put(info, "", &whole).await.map(drop)
    });
}
