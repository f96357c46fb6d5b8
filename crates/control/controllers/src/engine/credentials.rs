//! Whom a controller writes as: its own service account, or the process itself.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use plimsoll_api::{Client, Error};
use plimsoll_base::Limiter;
use serde::de::IgnoredAny;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cache::Key;
use crate::cache::resource::SERVICE_ACCOUNTS;

const NAMESPACE: &str = "kube-system";
const TOKEN_SECONDS: u32 = 3600;

/// One controller's client, with its own credentials and rate limit.
pub(super) struct ControllerClient {
    process: Client,
    anonymous: Client,
    /// `None` to act as the process itself.
    service_account: Option<&'static str>,
    /// A client with the account's token, and when to renew that.
    with_token: Mutex<Option<(Client, Instant)>>,
    limiter: Limiter,
}

impl ControllerClient {
    pub fn new(
        process: Client,
        anonymous: Client,
        service_account: Option<&'static str>,
        limiter: Limiter,
    ) -> Self {
        Self {
            process,
            anonymous,
            service_account,
            with_token: Mutex::default(),
            limiter,
        }
    }

    /// Runs `request` once the rate limit allows, with a client that accepts this media type.
    pub async fn send<T>(
        &self,
        accept: &'static str,
        request: impl AsyncFnOnce(Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.limiter.acquire().await;
        let answer = request(self.client().await?.with_accept(accept)).await;
        if let Err(error) = &answer
            && error.code() == Some(401)
        {
            self.with_token.lock().await.take();
        }
        answer
    }

    async fn client(&self) -> Result<Client, Error> {
        let Some(account) = self.service_account else {
            return Ok(self.process.clone());
        };
        let mut with_token = self.with_token.lock().await;
        if let Some((client, renew_at)) = &*with_token
            && Instant::now() < *renew_at
        {
            return Ok(client.clone());
        }
        let token = Box::pin(self.request_token(account)).await?;
        let client = self.anonymous.with_token(&token)?;
        let renew_at = Instant::now() + Duration::from_secs((TOKEN_SECONDS / 2).into());
        *with_token = Some((client.clone(), renew_at));
        Ok(client)
    }

    /// Creates the service account first if it doesn't exist.
    async fn request_token(&self, name: &str) -> Result<String, Error> {
        let path = SERVICE_ACCOUNTS.path(&Key::new(NAMESPACE, name));
        if self.process.get_opt::<IgnoredAny>(&path).await?.is_none() {
            let mut account = ServiceAccount::default();
            account.metadata.name = Some(name.into());
            let collection = SERVICE_ACCOUNTS.collection(NAMESPACE);
            match self.process.post::<IgnoredAny>(&collection, &account).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                _ => {}
            }
        }
        let request = TokenRequest {
            spec: Some(TokenRequestSpec {
                expiration_seconds: Some(TOKEN_SECONDS.into()),
                ..TokenRequestSpec::default()
            }),
            ..TokenRequest::default()
        };
        let issued: TokenRequest = self
            .process
            .post(&format!("{path}/token"), &request)
            .await?;
        Ok(issued
            .status
            .and_then(|status| status.token)
            .unwrap_or_default())
    }
}
