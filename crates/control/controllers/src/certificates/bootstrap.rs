//! Bootstrap tokens: signing `cluster-info` with each, so that a joining node can trust it, and
//! removing expired ones.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

use super::decoded;
use crate::engine::*;

const SIGNATURE: &str = "jws-kubeconfig-";

/// `None` if it never expires. As for the API server, one whose time can't be read has expired.
fn expiry(data: &Value) -> Option<i64> {
    let bytes = decoded(&data["expiration"])
        .ok()
        .filter(|bytes| !bytes.is_empty())?;
    Some(parse_time(&String::from_utf8_lossy(&bytes)).unwrap_or_default())
}

/// The ID and the secret of a token that may sign.
fn signing_key<'a>(name: &'a str, data: &Value, now: i64) -> Option<(&'a str, Vec<u8>)> {
    let is_id = |id: &&str| {
        id.len() == 6
            && id
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    let (id, secret) = (
        name.strip_prefix("bootstrap-token-").filter(is_id)?,
        decoded(&data["token-secret"]).ok()?,
    );
    let signs = decoded(&data["usage-bootstrap-signing"]).ok()? == b"true"
        && expiry(data).is_none_or(|end| now < end);
    (signs && !secret.is_empty() && decoded(&data["token-id"]).ok()? == id.as_bytes())
        .then_some((id, secret))
}

pub fn start_cleaning(cx: &Rc<Context>) {
    cx.follow(BOOTSTRAP_TOKENS);
    cx.reconcile(BOOTSTRAP_TOKENS, async |cx, secret| {
        match expiry(&secret.json()["data"]) {
            Some(end) if now() < end => cx.wake_at(&secret.key, end),
            Some(_) => cx.delete_unchanged(secret, None).await?,
            None => {}
        }
        Ok(())
    });
}

pub fn start_signing(cx: &Rc<Context>) {
    cx.follow(CLUSTER_INFO);
    cx.on(BOOTSTRAP_TOKENS, |cx, _| {
        cx.wake_all(cx.store.all(CLUSTER_INFO))
    });
    cx.reconcile(CLUSTER_INFO, async |cx, info| {
        let mut whole = info.json();
        let Some(content) = whole["data"]["kubeconfig"].as_str() else {
            return Ok(());
        };
        let unsigned = whole["data"]
            .entries()
            .filter(|(key, _)| !key.starts_with(SIGNATURE));
        let mut data: Value = unsigned
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        for secret in cx.store.all(BOOTSTRAP_TOKENS) {
            let token = &secret.json()["data"];
            if let Some((id, key)) = signing_key(secret.name(), token, now()) {
                expiry(token).inspect(|end| cx.wake_at(&info.key, *end));
                let [header, payload] = [&json!({"alg": "HS256", "kid": id}).to_string(), content]
                    .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
                let tag = hmac::sign(
                    &hmac::Key::new(hmac::HMAC_SHA256, &key),
                    format!("{header}.{payload}").as_bytes(),
                );
                data[format!("{SIGNATURE}{id}")] =
                    json!(format!("{header}..{}", BASE64_URL_SAFE_NO_PAD.encode(tag)));
            }
        }
        if data == whole["data"] {
            return Ok(());
        }
        whole["data"] = data;
        cx.put(info, "", &whole).await.map(drop)
    });
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_token_may_last_until_the_year_9999_and_its_secret_need_not_be_text() {
        let token = |expiration: &str| {
            let fields: [(&str, &[u8]); 4] = [
                ("token-id", b"abc123"),
                ("token-secret", b"\xff\xfe"),
                ("usage-bootstrap-signing", b"true"),
                ("expiration", expiration.as_bytes()),
            ];
            fields
                .into_iter()
                .map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes)))
                .collect::<Value>()
        };
        let key = |expiration| signing_key("bootstrap-token-abc123", &token(expiration), now());
        for later in [
            "9999-12-31T23:59:59Z",
            "2999-01-01T9:00:00+01:00",
            "2999-01-01T09:00:00.0123456789012Z",
        ] {
            assert_eq!(
                key(later),
                Some(("abc123", b"\xff\xfe".to_vec())),
                "{later}"
            );
        }
        assert_eq!([key("2020-01-01T00:00:00Z"), key("tomorrow")], [None, None]);
    }
}
