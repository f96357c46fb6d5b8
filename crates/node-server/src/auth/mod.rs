//! Decides who a caller of the secure port is, and whether it may do what it asks.

mod cache;
mod certificate;
mod review;

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use plimsoll_api::Client;
use plimsoll_node_config::{AuthorizationMode, Settings};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;

use self::certificate::Authorities;
use self::review::{AccessReviews, TokenReviews};
use crate::Error;
use crate::reply::Refusal;

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

pub(crate) struct Gate {
    authorities: Option<Authorities>,
    tokens: Option<TokenReviews>,
    anonymous: bool,
    /// `None` allows every recognised caller everything.
    access: Option<AccessReviews>,
}

impl Gate {
    pub fn new(settings: &Settings, client: Option<Client>) -> Result<Self, Error> {
        let client = |field| client.clone().ok_or(Error::WebhookWithoutApi(field));
        let authentication = &settings.authentication;
        let tokens = match authentication.webhook.enabled {
            true => {
                Some(TokenReviews::new(client("authentication.webhook.enabled")?, authentication.webhook.cache_ttl))
            }
            false => None,
        };
        let access = match settings.authorization.mode {
            AuthorizationMode::Webhook => Some(AccessReviews::new(client("authorization.mode")?, settings)),
            AuthorizationMode::AlwaysAllow => None,
        };
        let authorities = authentication.x509.client_ca_file.as_deref().map(Authorities::new);
        Ok(Self { authorities, tokens, anonymous: authentication.anonymous.enabled, access })
    }

    pub async fn admit(
        &self,
        chain: &[CertificateDer<'static>],
        headers: &HeaderMap,
        method: &Method,
        subresources: &[&str],
    ) -> Result<(), Refusal> {
        let user = self.identify(chain, bearer_token(headers)).await?;
        let Some(access) = &self.access else { return Ok(()) };
        let verb = verb(method);
        for subresource in subresources {
            if access.allows(&user, verb, subresource).await? {
                return Ok(());
            }
        }
        let (name, subresources) = (user.username, subresources.join(" "));
        let message =
            format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource(s)=[{subresources}])\n");
        Err(Refusal(StatusCode::FORBIDDEN, message))
    }

    /// A caller whose credentials fail is refused. It never counts as anonymous.
    async fn identify(&self, chain: &[CertificateDer<'static>], token: Option<&str>) -> Result<User, Refusal> {
        let mut anonymous = self.anonymous;
        if let (Some(authorities), [leaf, intermediates @ ..]) = (&self.authorities, chain) {
            match authorities.identify(leaf, intermediates) {
                Ok(user) => return Ok(authenticated(user)),
                Err(cause) => tracing::warn!("refused a caller's certificate: {cause}"),
            }
            anonymous = false;
        }
        if let (Some(tokens), Some(token)) = (&self.tokens, token) {
            if let Some(user) = tokens.identify(token).await? {
                return Ok(authenticated(user));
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

fn authenticated(mut user: User) -> User {
    let is_settled = |group: &String| group == "system:authenticated" || group == "system:unauthenticated";
    if user.username != "system:anonymous" && !user.groups.iter().any(is_settled) {
        user.groups.push("system:authenticated".into());
    }
    user
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer")).and(words.next())
}

fn verb(method: &Method) -> &'static str {
    match *method {
        Method::GET | Method::HEAD => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bad_certificate_is_not_anonymous() {
        let authorities = Some(Authorities::new("/dev/null".as_ref()));
        let gate = Gate { authorities, tokens: None, anonymous: true, access: None };
        assert_eq!(gate.identify(&[], None).await.unwrap().groups, ["system:unauthenticated"]);
        assert_eq!(gate.identify(&[vec![1, 2, 3].into()], None).await.unwrap_err().0, StatusCode::UNAUTHORIZED);
    }

    #[test]
    fn only_the_bearer_scheme_carries_a_token() {
        let token = |value: &str| {
            bearer_token(&HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())])).map(str::to_owned)
        };
        assert_eq!(token("bearer abc").as_deref(), Some("abc"));
        assert_eq!((token("Basic abc"), token("Bearer ")), (None, None));
    }
}
