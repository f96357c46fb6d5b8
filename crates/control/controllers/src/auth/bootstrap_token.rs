//! Reads a bootstrap token from its Secret.

use crate::views::Time;
use crate::views::secret::Secret;

/// A token that may sign `cluster-info`.
#[derive(Debug, PartialEq)]
pub struct SigningToken {
    pub id: String,
    pub secret: Vec<u8>,
    pub expiration: Option<Time>,
}

/// `None` if the token never expires. As for the API server, one whose time can't be read has
/// expired.
pub fn expiration(secret: &Secret) -> Option<Time> {
    let text = secret.value("expiration");
    (!text.is_empty()).then(|| Time::parse(&String::from_utf8_lossy(&text)).unwrap_or_default())
}

/// `None` if the token is malformed, has expired, or isn't meant for signing.
pub fn signing_token(secret: &Secret, now: Time) -> Option<SigningToken> {
    let id = secret.metadata.name.strip_prefix("bootstrap-token-")?;
    let token = SigningToken {
        id: id.into(),
        secret: secret.value("token-secret"),
        expiration: expiration(secret),
    };
    let is_well_formed = id.len() == 6
        && id
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        && secret.value("token-id") == id.as_bytes()
        && !token.secret.is_empty();
    let may_sign = secret.value("usage-bootstrap-signing") == b"true"
        && token.expiration.is_none_or(|end| now < end);
    (is_well_formed && may_sign).then_some(token)
}

/// The Secret of a signing token `abc123`, whose secret part isn't text.
#[cfg(test)]
pub fn fixture(expiration: &str) -> Secret {
    let mut secret: Secret = crate::testing::view(&serde_json::json!({
        "metadata": {"name": "bootstrap-token-abc123"},
        "data": {"token-secret": "//4="},
    }));
    secret.set_value("token-id", "abc123");
    secret.set_value("usage-bootstrap-signing", "true");
    secret.set_value("expiration", expiration);
    secret
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn a_token_may_last_until_the_year_9999_and_its_secret_need_not_be_text() {
        for (expiration, signs) in [
            ("", true),
            ("9999-12-31T23:59:59Z", true),
            ("2999-01-01T9:00:00+01:00", true),
            ("2999-01-01T09:00:00.0123456789012Z", true),
            ("2020-01-01T00:00:00Z", false),
            ("tomorrow", false),
        ] {
            let token = signing_token(&fixture(expiration), NOW).map(|it| (it.id, it.secret));
            let expected = signs.then(|| ("abc123".to_owned(), b"\xff\xfe".to_vec()));
            assert_eq!(token, expected, "{expiration}");
        }
    }
}
