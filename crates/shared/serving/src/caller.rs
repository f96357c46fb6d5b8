//! Recognising a caller by its certificate or its token.

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use rustls::pki_types::CertificateDer;

use crate::reply::Refusal;
use crate::review::TokenReviews;
use crate::{Authorities, User};

/// The ways in which a port recognises callers.
pub struct Recognition<'a> {
    /// `None` ignores certificates. `Some(None)` refuses them all, while no authority is known.
    pub authorities: Option<Option<Authorities>>,
    pub tokens: Option<&'a TokenReviews>,
    pub anonymous: bool,
}

impl Recognition<'_> {
    /// A caller whose credentials fail is refused. It never counts as anonymous.
    pub async fn identify(
        self,
        chain: &[CertificateDer<'static>],
        headers: &HeaderMap,
    ) -> Result<User, Refusal> {
        let mut anonymous = self.anonymous;
        if let (Some(authorities), [leaf, intermediates @ ..]) = (self.authorities, chain) {
            let authorities = authorities.ok_or("no authority for clients is known".into());
            match authorities.and_then(|authorities| authorities.identify(leaf, intermediates)) {
                Ok(user) => return Ok(user.authenticated()),
                Err(cause) => tracing::warn!("refused a caller's certificate: {cause}"),
            }
            anonymous = false;
        }
        if let (Some(tokens), Some(token)) = (self.tokens, bearer_token(headers)) {
            if let Some(user) = tokens.identify(token).await? {
                return Ok(user.authenticated());
            }
            anonymous = false;
        }
        if !anonymous {
            return Err(Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()));
        }
        Ok(User {
            username: "system:anonymous".into(),
            groups: vec!["system:unauthenticated".into()],
            ..User::default()
        })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers
        .get(AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_ascii_whitespace();
    words
        .next()
        .filter(|scheme| scheme.eq_ignore_ascii_case("bearer"))
        .and(words.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bad_certificate_is_not_anonymous() {
        let (open, headers) = (
            || Recognition {
                authorities: Some(None),
                tokens: None,
                anonymous: true,
            },
            HeaderMap::new(),
        );
        assert_eq!(
            open().identify(&[], &headers).await.unwrap().groups,
            ["system:unauthenticated"]
        );
        assert_eq!(
            open()
                .identify(&[vec![1, 2, 3].into()], &headers)
                .await
                .unwrap_err()
                .0,
            StatusCode::UNAUTHORIZED
        );
    }

    #[test]
    fn only_the_bearer_scheme_carries_a_token() {
        let token = |value: &str| {
            bearer_token(&HeaderMap::from_iter([(
                AUTHORIZATION,
                value.parse().unwrap(),
            )]))
            .map(str::to_owned)
        };
        assert_eq!(token("bearer abc").as_deref(), Some("abc"));
        assert_eq!((token("Basic abc"), token("Bearer ")), (None, None));
    }
}
