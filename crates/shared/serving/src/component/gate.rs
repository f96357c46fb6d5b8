//! Leaves it to the API server to say who a caller is and what it may get.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::{StatusCode, request::Parts};
use plimsoll_api::{Client, Event, Options};
use plimsoll_pki::{Cause, Reloading};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::Flags;
use crate::listen::Caller;
use crate::reply::Refusal;
use crate::review::{AccessReviews, TokenReviews};
use crate::{Authorities, Recognition};

/// Where the API server publishes whom it trusts.
pub const PUBLISHED: &str = "/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.\
                             name%3Dextension-apiserver-authentication";

enum Trust {
    File(Reloading<Authorities>),
    Cluster(watch::Receiver<Option<Authorities>>),
}

pub(super) struct Gate {
    trust: Option<Trust>,
    tokens: Option<TokenReviews>,
    access: Option<AccessReviews>,
    open_paths: Vec<String>,
}

impl Gate {
    pub async fn new(flags: &Flags) -> Result<Self, Cause> {
        let asker = client(
            "authentication-kubeconfig",
            &flags.authentication_kubeconfig,
        )
        .await?;
        let judge = client("authorization-kubeconfig", &flags.authorization_kubeconfig).await?;
        let trust = match &flags.client_ca_file {
            Some(file) => Some(Trust::File(Reloading::new(
                vec![file.clone()],
                Authorities::parse,
            ))),
            None => asker
                .as_ref()
                .filter(|_| flags.authentication_skip_lookup != Some(true))
                .map(follow),
        };
        let (yes, no) = (
            flags.authorization_webhook_cache_authorized_ttl,
            flags.authorization_webhook_cache_unauthorized_ttl,
        );
        Ok(Self {
            trust,
            tokens: asker.map(|client| {
                TokenReviews::new(client, flags.authentication_token_webhook_cache_ttl)
            }),
            access: judge.map(|client| AccessReviews::new(client, yes, no)),
            open_paths: flags.authorization_always_allow_paths.clone(),
        })
    }

    pub async fn admit(
        &self,
        chain: &[CertificateDer<'static>],
        request: &Parts,
    ) -> Result<(), Refusal> {
        let path = request.uri.path();
        let authorities = self.trust.as_ref().map(|trust| match trust {
            Trust::File(file) => file.current(),
            Trust::Cluster(published) => published.borrow().clone(),
        });
        let recognition = Recognition {
            authorities,
            tokens: self.tokens.as_ref(),
            anonymous: true,
        };
        let user = recognition.identify(chain, &request.headers).await?;
        if !user.is_anonymous() {
            Caller::of(&request.extensions).vouch();
        }
        let is_open = |open: &String| {
            open.strip_suffix('*')
                .map_or(open == path, |start| path.starts_with(start))
        };
        if self.open_paths.iter().any(is_open)
            || user.groups.iter().any(|group| group == "system:masters")
        {
            return Ok(());
        }
        if let Some(access) = &self.access
            && access
                .allows(
                    &user,
                    "nonResourceAttributes",
                    json!({"verb": "get", "path": path}),
                )
                .await?
        {
            return Ok(());
        }
        Err(Refusal(
            StatusCode::FORBIDDEN,
            format!(
                "forbidden: User {:?} cannot get path {path:?}\n",
                user.username
            ),
        ))
    }
}

async fn client(flag: &str, kubeconfig: &Option<PathBuf>) -> Result<Option<Client>, Cause> {
    if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Ok(None);
    }
    let client = Client::connect(kubeconfig.as_deref(), Options::default()).await;
    Ok(Some(client.map_err(|error| format!("--{flag}: {error}"))?))
}

fn follow(client: &Client) -> Trust {
    #[derive(Deserialize)]
    struct ConfigMap {
        #[serde(default)]
        data: BTreeMap<String, String>,
    }
    let (mut maps, (publish, published)) =
        (client.watch::<ConfigMap>(PUBLISHED), watch::channel(None));
    tokio::spawn(async move {
        loop {
            let map = match maps.next().await {
                Event::Listed(all) => all.into_iter().next(),
                Event::Changed(map) => Some(map),
                Event::Deleted(_) => None,
            };
            if let Some(Ok(new)) = map.and_then(|map| {
                Some(Authorities::parse(
                    map.data.get("client-ca-file")?.as_bytes(),
                ))
            }) {
                publish.send_replace(Some(new));
            }
        }
    });
    Trust::Cluster(published)
}
