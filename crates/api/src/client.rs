//! Requests by path, under an identity that follows its files while they run.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Full};
use kube::{
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::{
    Error, Limiter, Watch, lock,
    pool::{Pool, Request, Response},
    sources::Sources,
};

const JSON: &str = "application/json";
const RELOAD_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Options {
    /// Requests a second. Zero means no limit. Watches don't count.
    pub qps: f64,
    pub burst: u32,
    /// For a whole request, or for a watch to begin.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { qps: 0.0, burst: 0, timeout: Duration::from_secs(60) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Patch {
    Merge,
    Strategic,
    /// Server-side apply. The path must name a `fieldManager`.
    Apply,
}

#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    priority: bool,
    limited: bool,
    is_anonymous: bool,
    token: Option<header::HeaderValue>,
    accept: &'static str,
}

struct Shared {
    kubeconfig: Option<PathBuf>,
    /// Stands in for the kubeconfig's.
    server: Option<http::Uri>,
    /// A file with a certificate and its key, which stand in for the kubeconfig's.
    certificate: Mutex<Option<PathBuf>>,
    timeout: Duration,
    limiter: Limiter,
    identity: Mutex<Option<Arc<Identity>>>,
    sources: Mutex<Sources>,
}

struct Identity {
    server: String,
    namespace: String,
    loaded: Instant,
    authorities: Vec<Vec<u8>>,
    ordinary: Lane,
    priority: Lane,
}

struct Lane {
    pool: Pool,
    service: BoxCloneSyncService<Request, Response, BoxError>,
}

impl Lane {
    fn new(config: &kube::Config) -> Result<Self, Error> {
        let pool = Pool::new(config)?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer().map_err(|error| Error::kubeconfig(&error))?)
            .option_layer(config.auth_layer().map_err(|error| Error::kubeconfig(&error))?)
            .map_err(BoxError::from)
            .service(pool.clone());
        Ok(Self { pool, service: BoxCloneSyncService::new(service) })
    }
}

impl Client {
    /// Reads the kubeconfig, or with `None` looks for one as kubectl does. It doesn't talk to the server yet.
    pub async fn connect(kubeconfig: Option<&Path>, options: Options) -> Result<Self, Error> {
        let client = Self::without_identity(kubeconfig, options);
        client.reload().await?;
        Ok(client)
    }

    /// As [`Self::connect`], but with a URL to that server in place of the kubeconfig's.
    pub async fn connect_to(url: Option<&str>, kubeconfig: Option<&Path>, options: Options) -> Result<Self, Error> {
        let server = url.map(|url| url.parse().map_err(|error| Error::Malformed(format!("{url}: {error}"))));
        let client = Self::new(kubeconfig, server.transpose()?, options);
        client.reload().await?;
        Ok(client)
    }

    /// A client of the same server that shows no credentials, on connections of its own. See [`Self::bearing`].
    pub async fn anonymous(&self) -> Result<Self, Error> {
        let options = Options { timeout: self.shared.timeout, ..Options::default() };
        let client = Self::new(self.shared.kubeconfig.as_deref(), self.shared.server.clone(), options);
        let client = Self { is_anonymous: true, ..client };
        client.reload().await?;
        Ok(client)
    }

    /// For an anonymous client: the same connections, with this token on each request.
    pub fn bearing(&self, token: &str) -> Result<Self, Error> {
        let value = format!("Bearer {token}").parse().map_err(|_| Error::Malformed("the token is not text".into()))?;
        Ok(Self { token: Some(value), ..self.clone() })
    }

    /// The same client, asking for answers of this media type.
    pub fn accepting(&self, accept: &'static str) -> Self {
        Self { accept, ..self.clone() }
    }

    /// A client whose requests fail as unreachable until [`Self::reload`] succeeds.
    pub fn without_identity(kubeconfig: Option<&Path>, options: Options) -> Self {
        Self::new(kubeconfig, None, options)
    }

    /// A client of another server, such as a node's, with the same credentials and trusting the same authority.
    pub async fn at(&self, url: &str) -> Result<Self, Error> {
        let server = url.parse().map_err(|error| Error::Malformed(format!("{url}: {error}")))?;
        let options = Options { timeout: self.shared.timeout, ..Options::default() };
        let client = Self::new(self.shared.kubeconfig.as_deref(), Some(server), options);
        let certificate = lock(&self.shared.certificate).clone();
        client.use_certificate(certificate.as_deref()).await?;
        Ok(client)
    }

    fn new(kubeconfig: Option<&Path>, server: Option<http::Uri>, options: Options) -> Self {
        let shared = Shared {
            kubeconfig: kubeconfig.map(Into::into),
            server,
            certificate: Mutex::new(None),
            timeout: options.timeout,
            limiter: Limiter::new(options.qps, options.burst),
            identity: Mutex::new(None),
            sources: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            priority: false,
            limited: true,
            is_anonymous: false,
            token: None,
            accept: "application/json, */*",
        }
    }

    /// Reads the kubeconfig and the files that it names again. Requests under way finish on their old connections.
    /// On an error the last good identity stays in use.
    pub async fn reload(&self) -> Result<(), Error> {
        let certificate = lock(&self.shared.certificate).clone();
        *lock(&self.shared.sources) = Sources::of(self.shared.kubeconfig.as_deref(), certificate.clone());
        let mut config = match &self.shared.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| Error::kubeconfig(&error))?;
                let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
                config.map_err(|error| Error::kubeconfig(&error))?
            }
            None => kube::Config::infer().await.map_err(|error| Error::kubeconfig(&error))?,
        };
        if let Some(file) = certificate.map(|file| file.to_string_lossy().into_owned()) {
            let user = &mut config.auth_info;
            (user.client_certificate_data, user.client_key_data) = (None, None);
            (user.client_certificate, user.client_key) = (Some(file.clone()), Some(file));
        }
        if self.is_anonymous {
            config.auth_info = Default::default();
        }
        if let Some(server) = &self.shared.server {
            (config.cluster_url, config.tls_server_name) = (server.clone(), None);
        }
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Kubeconfig("its certificate authority holds no certificate".into()));
        }
        if config.accept_invalid_certs {
            // Otherwise it loads the system's authorities all the same, and fails where there are none.
            config.root_cert.get_or_insert_default();
        }
        let namespace = config.default_namespace.clone();
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let (ordinary, priority) = (Lane::new(&config)?, Lane::new(&config)?);
        let identity = Identity {
            server,
            namespace,
            loaded: Instant::now(),
            authorities: config.root_cert.unwrap_or_default(),
            ordinary,
            priority,
        };
        *lock(&self.shared.identity) = Some(Arc::new(identity));
        Ok(())
    }

    /// Reloads if the error says that the credentials have run out, since a credential plugin may have new ones.
    pub async fn recover(&self, error: &Error) {
        let is_due = self.identity().is_ok_and(|identity| identity.loaded.elapsed() > RELOAD_PAUSE);
        if error.code() == Some(401)
            && is_due
            && let Err(error) = Box::pin(self.reload()).await
        {
            tracing::warn!("{error}");
        }
    }

    /// Reloads, and from now on takes the certificate and key from `file`, or with `None` from the kubeconfig again.
    pub async fn use_certificate(&self, file: Option<&Path>) -> Result<(), Error> {
        *lock(&self.shared.certificate) = file.map(Into::into);
        self.reload().await
    }

    /// The same identity on a connection of its own, with no rate limit: for leases, which load must never starve.
    pub fn priority(&self) -> Self {
        Self { priority: true, ..self.unlimited() }
    }

    /// For callers with a rate limit of their own.
    pub fn unlimited(&self) -> Self {
        Self { limited: false, ..self.clone() }
    }

    /// The server's URL, once there is an identity.
    pub fn server(&self) -> Option<String> {
        lock(&self.shared.identity).as_ref().map(|identity| identity.server.clone())
    }

    /// The namespace of the kubeconfig's context, once there is an identity.
    pub fn namespace(&self) -> Option<String> {
        lock(&self.shared.identity).as_ref().map(|identity| identity.namespace.clone())
    }

    /// The certificates, in DER, that the kubeconfig trusts the server by.
    pub fn authorities(&self) -> Vec<Vec<u8>> {
        self.identity().map(|identity| identity.authorities.clone()).unwrap_or_default()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.call(Method::GET, path, JSON, Vec::new()).await?)?)
    }

    /// `None` if there is no such object.
    pub async fn get_opt<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn get_text(&self, path: &str) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.call(Method::GET, path, JSON, Vec::new()).await?).into_owned())
    }

    /// Ask for `serde::de::IgnoredAny` where the answer doesn't matter.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.call(Method::POST, path, JSON, serde_json::to_vec(body)?).await?)?)
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.call(Method::PUT, path, JSON, serde_json::to_vec(body)?).await?)?)
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, kind: Patch, body: &impl Serialize) -> Result<T, Error> {
        let kind = match kind {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Apply => "application/apply-patch+yaml",
        };
        Ok(serde_json::from_slice(&self.call(Method::PATCH, path, kind, serde_json::to_vec(body)?).await?)?)
    }

    /// `options` are DeleteOptions.
    pub async fn delete(&self, path: &str, options: &impl Serialize) -> Result<(), Error> {
        self.call(Method::DELETE, path, JSON, serde_json::to_vec(options)?).await.map(drop)
    }

    /// Lists and then watches the collection at `path`, which may carry selectors.
    pub fn watch<T: DeserializeOwned>(&self, path: &str) -> Watch<T> {
        self.watch_with(path, |json| serde_json::from_slice(json))
    }

    /// As [`Self::watch`], with a decoder that gets each object's JSON.
    pub fn watch_with<T, D: FnMut(&[u8]) -> serde_json::Result<T>>(&self, path: &str, decode: D) -> Watch<T, D> {
        Watch::new(self.clone(), path, decode)
    }

    /// A whole request and its answer, within the rate limit and the timeout.
    pub async fn call(&self, method: Method, path: &str, kind: &str, body: Vec<u8>) -> Result<Bytes, Error> {
        if self.limited {
            self.shared.limiter.acquire().await;
        }
        // Boxed, so that the many tasks that sometimes make a request stay small while they don't.
        self.in_time(Box::pin(async { read(self.send(method, path, kind, body).await?).await })).await
    }

    /// Starts a GET whose answer is read as it comes.
    pub async fn stream(&self, path: &str) -> Result<Response, Error> {
        self.in_time(Box::pin(self.send(Method::GET, path, JSON, Vec::new()))).await
    }

    /// Makes later requests dial anew, for when the open connections may have gone silent.
    pub async fn redial(&self) {
        if let Ok(identity) = self.identity() {
            self.lane(&identity).pool.forget_connections().await;
        }
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.shared.timeout;
        let late = || Error::Unreachable(format!("no answer within {} s", limit.as_secs()));
        tokio::time::timeout(limit, request).await.map_err(|_| late())?
    }

    fn identity(&self) -> Result<Arc<Identity>, Error> {
        lock(&self.shared.identity).clone().ok_or_else(|| Error::Unreachable("no credentials yet".into()))
    }

    fn lane<'a>(&self, identity: &'a Identity) -> &'a Lane {
        if self.priority { &identity.priority } else { &identity.ordinary }
    }

    async fn send(&self, method: Method, path: &str, kind: &str, body: Vec<u8>) -> Result<Response, Error> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header::USER_AGENT, concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, kind)
            .body(Full::from(body))
            .map_err(|error| Error::Malformed(format!("{path}: {error}")))?;
        request.headers_mut().extend(self.token.clone().map(|token| (header::AUTHORIZATION, token)));
        let is_outdated = lock(&self.shared.sources).have_changed();
        if is_outdated && let Err(error) = Box::pin(self.reload()).await {
            tracing::warn!("keeping the last good credentials: {error}");
        }
        let service = self.lane(&*self.identity()?).service.clone();
        let response = service.oneshot(request).await.map_err(|error| Error::unreachable(&*error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(Error::refusal(status.as_u16(), &read(response).await?)),
        }
    }
}

async fn read(response: Response) -> Result<Bytes, Error> {
    Ok(response.into_body().collect().await.map_err(|error| Error::unreachable(&error))?.to_bytes())
}

/// Makes `text` safe as one segment of a path, or one value in a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
