//! Connections to one server under one identity, opened as the number of streams demands.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::client::conn::{http1, http2};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use crate::{
    Error,
    proxy::{self, Stream},
};

/// The API server allows 100, and a closed stream takes a moment to be forgotten.
const STREAMS_PER_CONNECTION: usize = 90;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that stays silent for this long is pinged, and dropped if the ping goes unanswered.
const PING_AFTER: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<BoxBody<Bytes, hyper::Error>>;

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

/// Where a server is, and how to reach it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    url: http::Uri,
    proxy: Option<Intercept>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Endpoint {
    pub(crate) fn new(config: &kube::Config, proxy: Option<Intercept>) -> Result<Self, Error> {
        let url = config.cluster_url.clone();
        if url.host().is_none() {
            return Err(Error::Kubeconfig(format!("the server {url} has no host")));
        }
        if url.scheme_str() == Some("http") {
            return Ok(Self {
                url,
                proxy,
                tls: None,
            });
        }
        let mut tls = config
            .rustls_client_config()
            .map_err(|error| Error::kubeconfig(&error))?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let name = config
            .tls_server_name
            .clone()
            .unwrap_or_else(|| proxy::host(&url).into());
        let name = ServerName::try_from(name).map_err(|error| Error::kubeconfig(&error))?;
        Ok(Self {
            url,
            proxy,
            tls: Some((Arc::new(tls).into(), name)),
        })
    }
}

struct Shared {
    endpoint: Endpoint,
    /// Each open stream holds a reference to its connection, which is how streams are counted.
    connections: Mutex<Vec<Arc<http2::SendRequest<Full<Bytes>>>>>,
}

enum Sender {
    Shared(Arc<http2::SendRequest<Full<Bytes>>>),
    /// `kubectl proxy` and some load balancers speak only HTTP/1.1: those get a connection for each
    /// request.
    Single(http1::SendRequest<Full<Bytes>>),
}

impl Pool {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self(Arc::new(Shared {
            endpoint,
            connections: Mutex::default(),
        }))
    }

    /// Makes later requests dial anew. Open streams carry on.
    pub(crate) async fn forget_connections(&self) {
        self.0.connections.lock().await.clear();
    }

    async fn sender(&self) -> io::Result<Sender> {
        let mut connections = self.0.connections.lock().await;
        connections.retain(|connection| !connection.is_closed());
        if let Some(free) = connections
            .iter()
            .find(|held| Arc::strong_count(held) <= STREAMS_PER_CONNECTION)
        {
            return Ok(Sender::Shared(free.clone()));
        }
        let sender = tokio::time::timeout(DIAL_TIMEOUT, Box::pin(self.dial())).await??;
        if let Sender::Shared(connection) = &sender {
            connections.push(connection.clone());
        }
        Ok(sender)
    }

    async fn dial(&self) -> io::Result<Sender> {
        let Endpoint { url, proxy, tls } = &self.0.endpoint;
        let stream = proxy::open(
            url,
            proxy.as_ref(),
            tls.as_ref().map(|(connector, _)| connector.config()),
        )
        .await?;
        let Some((connector, name)) = tls else {
            return single(stream).await;
        };
        let stream = connector.connect(name.clone(), stream).await?;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return single(Box::new(stream)).await;
        }
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(Sender::Shared(Arc::new(sender)))
    }

    async fn send(self, mut request: Request) -> io::Result<Response> {
        match self.sender().await? {
            Sender::Shared(connection) => {
                let response = (*connection)
                    .clone()
                    .send_request(request)
                    .await
                    .map_err(io::Error::other)?;
                Ok(response.map(|body| {
                    body.map_err(move |error| {
                        let _counted_while_the_body_lives = &connection;
                        error
                    })
                    .boxed()
                }))
            }
            Sender::Single(mut connection) => {
                let url = std::mem::take(request.uri_mut());
                let host = url.authority().map_or("", |authority| authority.as_str());
                request
                    .headers_mut()
                    .insert(http::header::HOST, host.parse().map_err(io::Error::other)?);
                *request.uri_mut() = url
                    .path_and_query()
                    .cloned()
                    .map(Into::into)
                    .unwrap_or_default();
                Ok(connection
                    .send_request(request)
                    .await
                    .map_err(io::Error::other)?
                    .map(BodyExt::boxed))
            }
        }
    }
}

async fn single(stream: Box<dyn Stream>) -> io::Result<Sender> {
    let (sender, driver) = http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(driver);
    Ok(Sender::Single(sender))
}

impl tower::Service<Request> for Pool {
    type Response = Response;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}
