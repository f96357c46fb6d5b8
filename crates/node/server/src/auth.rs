//! Authenticates and authorises the requests on the secure port.

use http::{HeaderMap, Method, StatusCode};
use plimsoll_api::Client;
use plimsoll_node_config::{AuthorizationMode, NodeSettings};
use plimsoll_pki::Reloading;
use plimsoll_serving::reply::HttpError;
use plimsoll_serving::review::{AccessReviews, TokenReviews};
use plimsoll_serving::{Authenticator, ClientCas};
use rustls::pki_types::CertificateDer;
use serde_json::json;

use crate::Error;

/// The checks that kubelet's `authentication` and `authorization` settings ask for.
pub(crate) struct AuthFilter {
    node: String,
    /// The contents of `clientCAFile`, or its last valid contents.
    authorities: Option<Reloading<ClientCas>>,
    tokens: Option<TokenReviews>,
    anonymous: bool,
    /// `None` under `AlwaysAllow`, which allows every authenticated caller everything.
    access: Option<AccessReviews>,
}

impl AuthFilter {
    pub fn new(settings: &NodeSettings, client: Option<Client>) -> Result<Self, Error> {
        let client = |field| client.clone().ok_or(Error::WebhookWithoutApi(field));
        let authentication = &settings.authentication;
        let tokens = match authentication.webhook.enabled {
            true => Some(TokenReviews::new(
                client("authentication.webhook.enabled")?,
                authentication.webhook.cache_ttl,
            )),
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
        let authorities = authentication
            .x509
            .client_ca_file
            .clone()
            .map(|file| Reloading::new(vec![file], ClientCas::parse));
        Ok(Self {
            node: settings.node_name.clone(),
            authorities,
            tokens,
            anonymous: authentication.anonymous.enabled,
            access,
        })
    }

    /// Lets a request pass if its user may use any one of these `subresources` of the Node.
    pub async fn check(
        &self,
        chain: &[CertificateDer<'static>],
        headers: &HeaderMap,
        method: &Method,
        subresources: &[&str],
    ) -> Result<(), HttpError> {
        let authorities = self.authorities.as_ref().map(Reloading::current);
        let authenticator = Authenticator {
            authorities,
            tokens: self.tokens.as_ref(),
            anonymous: self.anonymous,
        };
        let user = authenticator.authenticate(chain, headers).await?;
        let Some(access) = &self.access else {
            return Ok(());
        };
        let verb = verb(method);
        for subresource in subresources {
            let attributes = json!({
            "verb": verb, "version": "v1", "resource": "nodes",
                        "subresource": subresource, "name": self.node,
                    });
            if access
                .allows(&user, "resourceAttributes", attributes)
                .await?
            {
                return Ok(());
            }
        }
        let name = user.username;
        let subresources = subresources.join(" ");
        let message = format!(
            "Forbidden (user={name}, verb={verb}, resource=nodes, \
             subresource(s)=[{subresources}])\n"
        );
        Err(HttpError(StatusCode::FORBIDDEN, message))
    }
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
