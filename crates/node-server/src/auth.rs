//! Decides who a caller of the secure port is, and whether it may do what it asks.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use plimsoll_api::Client;
use plimsoll_node_config::{AuthorizationMode, Settings};
use plimsoll_pki::Reloading;
use plimsoll_serving::review::{AccessReviews, TokenReviews};
use plimsoll_serving::{Authorities, User};
use rustls::pki_types::CertificateDer;
use serde_json::json;

use crate::Error;
use crate::reply::Refusal;

pub(crate) struct Gate {
    node: String,
    /// `clientCAFile`, as it is now or as it last was when it made sense.
    authorities: Option<Reloading<Authorities>>,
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
        let lifetimes = &settings.authorization.webhook;
        let access = match settings.authorization.mode {
            AuthorizationMode::Webhook => Some(AccessReviews::new(
                client("authorization.mode")?,
                lifetimes.cache_authorized_ttl,
                lifetimes.cache_unauthorized_ttl,
            )),
            AuthorizationMode::AlwaysAllow => None,
        };
        let authorities =
            authentication.x509.client_ca_file.clone().map(|file| Reloading::new(vec![file], Authorities::parse));
        Ok(Self {
            node: settings.node_name.clone(),
            authorities,
            tokens,
            anonymous: authentication.anonymous.enabled,
            access,
        })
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
            let attributes = json!({
                "verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource, "name": self.node,
            });
            if access.allows(&user, "resourceAttributes", attributes).await? {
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
            let authorities = authorities.current().ok_or("clientCAFile holds no authority".into());
            match authorities.and_then(|authorities| authorities.identify(leaf, intermediates)) {
                Ok(user) => return Ok(user.authenticated()),
                Err(cause) => tracing::warn!("refused a caller's certificate: {cause}"),
            }
            anonymous = false;
        }
        if let (Some(tokens), Some(token)) = (&self.tokens, token) {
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
        let authorities = Some(Reloading::new(vec!["/dev/null".into()], Authorities::parse));
        let gate = Gate { node: String::new(), authorities, tokens: None, anonymous: true, access: None };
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
