//! Whom a controller writes as: its own service account, or the process itself.

use std::time::Duration;

use http::Method;
use plimsoll_api::{Client, Error};
use plimsoll_base::Limiter;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{ACCOUNTS, Json, Key, Value, ignore, json};

const TOKEN_SECONDS: u64 = 3600;

pub(super) struct Identity {
    own: Client,
    anonymous: Client,
    account: Option<&'static str>,
    /// With the time to renew it.
    bearer: Mutex<Option<(Client, Instant)>>,
    limiter: Limiter,
}

impl Identity {
    pub fn new(
        own: &Client,
        anonymous: &Client,
        account: Option<&'static str>,
        limiter: Limiter,
    ) -> Self {
        Self {
            own: own.clone(),
            anonymous: anonymous.clone(),
            account,
            bearer: Mutex::default(),
            limiter,
        }
    }

    /// `kinds` are the request's media type and the wanted answer's.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        [kind, accept]: [&'static str; 2],
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Error> {
        self.ask(accept, async |client| {
            client.call(method, path, kind, body).await
        })
        .await
        .map(Into::into)
    }

    /// Runs `request` in its turn, with a client that accepts this media type.
    pub async fn ask<T>(
        &self,
        accept: &'static str,
        request: impl AsyncFnOnce(Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.limiter.acquire().await;
        let answer = request(self.client().await?.with_accept(accept)).await;
        if let Err(error) = &answer
            && error.code() == Some(401)
        {
            self.bearer.lock().await.take();
        }
        answer
    }

    async fn client(&self) -> Result<Client, Error> {
        let Some(account) = self.account else {
            return Ok(self.own.clone());
        };
        let mut bearer = self.bearer.lock().await;
        if let Some((client, _)) = bearer.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(client.clone());
        }
        let client = self
            .anonymous
            .with_token(&Box::pin(self.token(account)).await?)?;
        *bearer = Some((
            client.clone(),
            Instant::now() + Duration::from_secs(TOKEN_SECONDS / 2),
        ));
        Ok(client)
    }

    async fn token(&self, account: &str) -> Result<String, Error> {
        let path = ACCOUNTS.path(&Key::new("kube-system", account));
        if self.own.get_opt::<Value>(&path).await?.is_none() {
            ignore(
                409,
                self.own
                    .post::<Value>(
                        &ACCOUNTS.collection("kube-system"),
                        &json!({"metadata": {"name": account}}),
                    )
                    .await,
            )?;
        }
        let issued: Value = self
            .own
            .post(
                &format!("{path}/token"),
                &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}),
            )
            .await?;
        Ok(issued["status"]["token"].text().into())
    }
}
