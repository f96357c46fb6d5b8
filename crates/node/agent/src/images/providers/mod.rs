//! Image credential providers: programs on the node that give credentials for some registries.
//!
//! A provider is asked about each image that its `matchImages` match. `exec.rs` runs its program,
//! and `cache.rs` keeps the responses.

mod cache;
mod exec;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use plimsoll_api::Client;
use plimsoll_base::lock;
use plimsoll_cri::v1::AuthConfig;
use plimsoll_model::items;
use plimsoll_node_config::{CredentialProvider, TokenAttributes, TokenCacheType};
use plimsoll_node_objects::service_account;
use plimsoll_node_pod::PodExt;
use tokio::{sync::OnceCell, time::Instant};

use self::{
    cache::{ResponseCache, Subject},
    exec::{ExecError, Request, Response},
};
use super::{
    ImageReference,
    credential::{Credential, ObjectIdentity, Owner},
    keyring,
};

/// Credentials that are tied to a token are used for no longer than this. The API server gives
/// every token at least ten minutes.
const MAX_TOKEN_AGE: Duration = Duration::from_mins(8);

/// Why a provider gave no credentials. No variant holds a password or a token.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("it needs the pod's service account, and the node has no kubeconfig")]
    NoKubeconfig,
    #[error("can't get the pod's service account: {0}")]
    Account(plimsoll_api::Error),
    #[error("can't get a token of the pod's service account: {0}")]
    Token(plimsoll_api::Error),
    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error("it gave the pod's token as a password, which needs cacheType: Token")]
    TokenAsPassword,
}

/// The result of one run of a provider's program, which all who asked meanwhile share.
type Run = OnceCell<Result<Arc<Response>, Arc<ProviderError>>>;

pub struct Provider {
    config: CredentialProvider,
    client: Option<Client>,
    cache: Mutex<ResponseCache>,
    /// The runs under way, by whom and which image they are for.
    runs: Mutex<HashMap<(Subject, String), Weak<Run>>>,
}

impl Provider {
    pub fn new(config: CredentialProvider, client: Option<Client>) -> Self {
        Self {
            config,
            client,
            cache: Mutex::default(),
            runs: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Returns the provider's credentials, each with the pattern of images that it is for. There
    /// are none if the provider isn't meant for this image or this pod.
    pub async fn provide(
        &self,
        image: &ImageReference,
        pod: &Pod,
    ) -> Result<Vec<(String, Credential)>, Arc<ProviderError>> {
        let mut patterns = self.config.match_images.iter();
        if !patterns.any(|pattern| keyring::matches(pattern, image)) {
            return Ok(Vec::new());
        }
        let Some(subject) = self.subject(pod).await? else {
            return Ok(Vec::new());
        };
        let cached = lock(&self.cache).get(&subject, image, Instant::now());
        let response = match cached {
            Some(response) => response,
            None => {
                let run = self.shared_run(&subject, image);
                let ask = || async { Ok(self.ask(&subject, image, pod).await?) };
                run.get_or_init(ask).await.clone()?
            }
        };
        let owner = subject.account.map_or(Owner::Node, Owner::ServiceAccount);
        let credentials = response.auth.iter().map(|(pattern, login)| {
            let credential = Credential {
                auth: AuthConfig {
                    username: login.username.clone(),
                    password: login.password.clone(),
                    ..AuthConfig::default()
                },
                email: String::new(),
                owner: owner.clone(),
            };
            (pattern.clone(), credential)
        });
        Ok(credentials.collect())
    }

    /// Returns whom to ask for, or `None` if the pod lacks what the provider requires.
    async fn subject(&self, pod: &Pod) -> Result<Option<Subject>, ProviderError> {
        let Some(attributes) = &self.config.token_attributes else {
            return Ok(Some(Subject::default()));
        };
        let account = pod.spec().service_account_name.as_deref();
        if account.is_none_or(str::is_empty) {
            return Ok((!attributes.require_service_account).then(Subject::default));
        }
        let account = service_account::get(self.client()?, pod).await;
        let account = account.map_err(ProviderError::Account)?;
        Ok(account_subject(attributes, account, pod))
    }

    fn shared_run(&self, subject: &Subject, image: &ImageReference) -> Arc<Run> {
        let mut runs = lock(&self.runs);
        runs.retain(|_, run| run.upgrade().is_some_and(|run| !run.initialized()));
        let known = runs.entry((subject.clone(), image.full_name()));
        let known = known.or_default();
        let run = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&run);
        run
    }

    /// Runs the program, and caches its response.
    async fn ask(
        &self,
        subject: &Subject,
        image: &ImageReference,
        pod: &Pod,
    ) -> Result<Arc<Response>, ProviderError> {
        let token = match (&self.config.token_attributes, &subject.account) {
            (Some(attributes), Some(_)) => Some(self.token(attributes, pod).await?),
            _ => None,
        };
        let request = Request {
            image: &image.full_name(),
            service_account_token: token.as_deref(),
            service_account_annotations: &subject.annotations,
        };
        let mut response = exec::run(&self.config, request).await?;
        let is_token = |login: &exec::Login| Some(&login.password) == token.as_ref();
        if subject.pod.is_some() {
            response.cache_duration = response.cache_duration.min(MAX_TOKEN_AGE);
        } else if response.auth.values().any(is_token) {
            // Other pods would get this one's token.
            return Err(ProviderError::TokenAsPassword);
        }
        let response = Arc::new(response);
        lock(&self.cache).insert(subject, image, &response, Instant::now());
        Ok(response)
    }

    async fn token(
        &self,
        attributes: &TokenAttributes,
        pod: &Pod,
    ) -> Result<String, ProviderError> {
        let audience = Some(attributes.service_account_token_audience.as_str());
        let token = service_account::request_token(self.client()?, pod, audience, None);
        token.await.map_err(ProviderError::Token)
    }

    fn client(&self) -> Result<&Client, ProviderError> {
        self.client.as_ref().ok_or(ProviderError::NoKubeconfig)
    }
}

/// Returns `None` if the account lacks a required annotation, which is how accounts opt in.
fn account_subject(
    attributes: &TokenAttributes,
    account: ObjectMeta,
    pod: &Pod,
) -> Option<Subject> {
    let mut all = account.annotations.unwrap_or_default();
    let mut annotations = BTreeMap::new();
    for key in items(&attributes.required_service_account_annotation_keys) {
        annotations.extend([all.remove_entry(key)?]);
    }
    for key in items(&attributes.optional_service_account_annotation_keys) {
        annotations.extend(all.remove_entry(key));
    }
    Some(Subject {
        account: Some(ObjectIdentity {
            uid: account.uid?,
            namespace: pod.namespace().into(),
            name: account.name?,
        }),
        annotations,
        pod: (attributes.cache_type == TokenCacheType::Token).then(|| pod.uid()),
    })
}
