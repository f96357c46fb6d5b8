//! A pool of connections to one server.
//!
//! The API server allows 100 streams on an HTTP/2 connection, and hyper's own pool never opens a
//! second one. A node has a watch for each Secret and ConfigMap in use, so this pool counts streams
//! and opens another connection when the others are full.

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

/// This is below the API server's limit, because a closed stream still counts for a moment.
const STREAMS_PER_CONNECTION: usize = 90;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that stays silent for this long is pinged, and dropped if the ping goes unanswered.
const PING_AFTER: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<BoxBody<Bytes, hyper::Error>>;

#[derive(Clone)]
pub(crate) struct Pool(Arc<State>);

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

struct State {
    endpoint: Endpoint,
    /// Each open stream holds a reference to its connection, which is how streams are counted.
    connections: Mutex<Vec<Arc<http2::SendRequest<Full<Bytes>>>>>,
}

enum Sender {
    Http2(Arc<http2::SendRequest<Full<Bytes>>>),
    /// `kubectl proxy` and some load balancers speak only HTTP/1.1. They get a connection for each
    /// request.
    Http1(http1::SendRequest<Full<Bytes>>),
}

impl Pool {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self(Arc::new(State {
            endpoint,
            connections: Mutex::default(),
        }))
    }

    /// Makes later requests open new connections. Open streams carry on.
    pub(crate) async fn forget_connections(&self) {
        self.0.connections.lock().await.clear();
    }

    /// Returns a connection with room for one more stream, and opens one if there is none.
    async fn sender(&self) -> io::Result<Sender> {
        let mut connections = self.0.connections.lock().await;
        connections.retain(|connection| !connection.is_closed());
        let has_room =
            |connection: &&Arc<_>| Arc::strong_count(connection) <= STREAMS_PER_CONNECTION;
        if let Some(free) = connections.iter().find(has_room) {
            return Ok(Sender::Http2(free.clone()));
        }
        let sender = tokio::time::timeout(DIAL_TIMEOUT, Box::pin(self.dial())).await??;
        if let Sender::Http2(connection) = &sender {
            connections.push(connection.clone());
        }
        Ok(sender)
    }

    async fn dial(&self) -> io::Result<Sender> {
        let Endpoint { url, proxy, tls } = &self.0.endpoint;
        let tls_config = tls.as_ref().map(|(connector, _)| connector.config());
        let stream = proxy::open(url, proxy.as_ref(), tls_config).await?;
        let Some((connector, name)) = tls else {
            return http1_sender(stream).await;
        };
        let stream = connector.connect(name.clone(), stream).await?;
        let (_, session) = stream.get_ref();
        if session.alpn_protocol() != Some(b"h2") {
            return http1_sender(Box::new(stream)).await;
        }
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(Sender::Http2(Arc::new(sender)))
    }

    async fn send(self, request: Request) -> io::Result<Response> {
        match self.sender().await? {
            Sender::Http2(connection) => {
                let mut sender = http2::SendRequest::clone(&connection);
                let response = sender
                    .send_request(request)
                    .await
                    .map_err(io::Error::other)?;
                // The closure does nothing but hold the connection, so that this stream is counted
                // until its body is dropped.
                let hold_connection = move |error| {
                    let _connection = &connection;
                    error
                };
                Ok(response.map(|body| body.map_err(hold_connection).boxed()))
            }
            Sender::Http1(mut sender) => {
                let response = sender.send_request(to_origin_form(request)?).await;
                Ok(response.map_err(io::Error::other)?.map(BodyExt::boxed))
            }
        }
    }
}

/// Moves the host from the URL into a `Host` header, as HTTP/1.1 wants it.
fn to_origin_form(mut request: Request) -> io::Result<Request> {
    let url = std::mem::take(request.uri_mut());
    let host = url.authority().map_or("", |authority| authority.as_str());
    let host = host.parse().map_err(io::Error::other)?;
    request.headers_mut().insert(http::header::HOST, host);
    if let Some(path) = url.path_and_query() {
        *request.uri_mut() = path.clone().into();
    }
    Ok(request)
}

async fn http1_sender(stream: Box<dyn Stream>) -> io::Result<Sender> {
    let (sender, driver) = http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(driver);
    Ok(Sender::Http1(sender))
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
