//! Finds a request's user from its client certificate or its bearer token.

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use rustls::pki_types::CertificateDer;

use crate::reply::HttpError;
use crate::review::TokenReviews;
use crate::{CertificateError, ClientCas, UserInfo};

/// The ways in which a port authenticates a request. Make one for each request, with the
/// authorities that are current.
pub struct Authenticator<'a> {
    /// `None` ignores certificates. `Some(None)` refuses them all, as is right while the
    /// authorities are configured but not yet known.
    pub authorities: Option<Option<ClientCas>>,
    /// `None` ignores tokens.
    pub tokens: Option<&'a TokenReviews>,
    /// Whether a request without credentials passes as `system:anonymous`.
    pub anonymous: bool,
}

impl Authenticator<'_> {
    /// Tries the certificate, and then the token. A request whose credentials all fail is refused,
    /// and never counts as anonymous.
    pub async fn authenticate(
        self,
        chain: &[CertificateDer<'static>],
        headers: &HeaderMap,
    ) -> Result<UserInfo, HttpError> {
        let mut has_credentials = false;
        if let Some(authorities) = self.authorities
            && let [leaf, intermediates @ ..] = chain
        {
            has_credentials = true;
            let authorities = authorities.ok_or(CertificateError::NoAuthority);
            match authorities.and_then(|cas| cas.authenticate(leaf, intermediates)) {
                Ok(user) => return Ok(user.authenticated()),
                Err(error) => tracing::warn!("refused a caller's certificate: {error}"),
            }
        }
        if let Some(tokens) = self.tokens
            && let Some(token) = bearer_token(headers)
        {
            has_credentials = true;
            if let Some(user) = tokens.authenticate(token).await? {
                return Ok(user.authenticated());
            }
        }
        if has_credentials || !self.anonymous {
            return Err(HttpError(StatusCode::UNAUTHORIZED, "Unauthorized".into()));
        }
        Ok(UserInfo::anonymous())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let header = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let mut words = header.split_ascii_whitespace();
    let scheme = words.next()?;
    let token = words.next()?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bad_certificate_is_not_anonymous() {
        let authenticate = async |chain: &[CertificateDer<'static>]| {
            let authenticator = Authenticator {
                authorities: Some(None),
                tokens: None,
                anonymous: true,
            };
            authenticator.authenticate(chain, &HeaderMap::new()).await
        };
        let user = authenticate(&[]).await.unwrap();
        assert_eq!(user.groups, ["system:unauthenticated"]);
        let HttpError(status, _) = authenticate(&[vec![1, 2, 3].into()]).await.unwrap_err();
        assert_eq!(status, StatusCode::UNAUTHORIZED);
    }

    #[test]
    fn only_the_bearer_scheme_carries_a_token() {
        let token = |value: &str| {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
            bearer_token(&headers).map(str::to_owned)
        };
        assert_eq!(token("bearer abc").as_deref(), Some("abc"));
        assert_eq!(token("Basic abc"), None);
        assert_eq!(token("Bearer "), None);
    }
}
