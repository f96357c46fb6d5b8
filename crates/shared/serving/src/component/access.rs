//! Authenticates and authorizes the requests on a component's port, by delegating to the API server
//! as upstream's components do.

use std::collections::BTreeMap;

use http::StatusCode;
use http::request::Parts;
use plimsoll_api::{Client, WatchEvent};
use plimsoll_pki::Reloading;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::flags::SecureServingFlags;
use crate::reply::HttpError;
use crate::review::{AccessReviews, TokenReviews};
use crate::{Authenticator, ClientCas, UserInfo, listen};

/// The path at which to watch the ConfigMap in which the API server publishes the authorities that
/// it trusts.
pub const AUTHENTICATION_CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps\
     ?fieldSelector=metadata.name%3Dextension-apiserver-authentication";

/// Where the authorities of client certificates come from.
enum ClientCaSource {
    File(Reloading<ClientCas>),
    Cluster(watch::Receiver<Option<ClientCas>>),
}

impl ClientCaSource {
    fn current(&self) -> Option<ClientCas> {
        match self {
            Self::File(file) => file.current(),
            Self::Cluster(published) => published.borrow().clone(),
        }
    }
}

pub(super) struct AccessControl {
    client_cas: Option<ClientCaSource>,
    tokens: Option<TokenReviews>,
    access: Option<AccessReviews>,
    always_allowed_paths: Vec<String>,
}

impl AccessControl {
    /// Without a client for `authentication`, tokens are ignored. Without one for `authorization`,
    /// only `system:masters` gets more than the paths that are always allowed.
    pub fn new(
        flags: &SecureServingFlags,
        authentication: Option<Client>,
        authorization: Option<Client>,
    ) -> Self {
        let client_cas = match (&flags.client_ca_file, &authentication) {
            (Some(file), _) => {
                let file = Reloading::new(vec![file.clone()], ClientCas::parse);
                Some(ClientCaSource::File(file))
            }
            (None, Some(client)) if flags.authentication_skip_lookup != Some(true) => {
                Some(ClientCaSource::Cluster(watch_client_cas(client)))
            }
            (None, _) => None,
        };
        let token_ttl = flags.authentication_token_webhook_cache_ttl;
        let allowed_ttl = flags.authorization_webhook_cache_authorized_ttl;
        let denied_ttl = flags.authorization_webhook_cache_unauthorized_ttl;
        Self {
            client_cas,
            tokens: authentication.map(|client| TokenReviews::new(client, token_ttl)),
            access: authorization.map(|client| AccessReviews::new(client, allowed_ttl, denied_ttl)),
            always_allowed_paths: flags.authorization_always_allow_paths.clone(),
        }
    }

    /// Succeeds if the request's user may get its path.
    pub async fn check(
        &self,
        chain: &[CertificateDer<'static>],
        request: &Parts,
    ) -> Result<(), HttpError> {
        let authenticator = Authenticator {
            authorities: self.client_cas.as_ref().map(ClientCaSource::current),
            tokens: self.tokens.as_ref(),
            anonymous: true,
        };
        let user = authenticator.authenticate(chain, &request.headers).await?;
        if !user.is_anonymous() {
            listen::mark_authenticated(&request.extensions);
        }
        let path = request.uri.path();
        if self.allows(&user, path).await? {
            return Ok(());
        }
        let name = user.username;
        let message = format!("forbidden: User {name:?} cannot get path {path:?}\n");
        Err(HttpError(StatusCode::FORBIDDEN, message))
    }

    async fn allows(&self, user: &UserInfo, path: &str) -> Result<bool, HttpError> {
        let matches_path = |allowed: &String| match allowed.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            None => allowed == path,
        };
        if self.always_allowed_paths.iter().any(matches_path) || user.is_in("system:masters") {
            return Ok(true);
        }
        let Some(access) = &self.access else {
            return Ok(false);
        };
        let attributes = json!({"verb": "get", "path": path});
        access
            .allows(user, "nonResourceAttributes", attributes)
            .await
    }
}

/// Follows the authorities that the API server publishes. The last usable ones stay in force.
fn watch_client_cas(client: &Client) -> watch::Receiver<Option<ClientCas>> {
    #[derive(Deserialize)]
    struct ConfigMap {
        #[serde(default)]
        data: BTreeMap<String, String>,
    }
    let mut config_maps = client.watch::<ConfigMap>(AUTHENTICATION_CONFIG_MAP);
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        loop {
            let config_map = match config_maps.next().await {
                WatchEvent::Listed(all) => all.into_iter().next(),
                WatchEvent::Changed(config_map) => Some(config_map),
                WatchEvent::Deleted(_) => None,
            };
            if let Some(config_map) = config_map
                && let Some(pem) = config_map.data.get("client-ca-file")
                && let Ok(client_cas) = ClientCas::parse(pem.as_bytes())
            {
                sender.send_replace(Some(client_cas));
            }
        }
    });
    receiver
}
