//! Accepts connections, within limits, and hands their requests to a handler.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::net::sockopt;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::reply::{Refusal, Request, Response};
use crate::strangers::{Strangers, Visit};

const MAX_CONNECTIONS: usize = 1000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's head to arrive. It is also how long an idle connection is kept, so it outlasts a
/// scrape interval.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
/// An exec's command travels in the URL, of which hyper takes 64 KiB.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// For one HTTP/2 connection: its requests at a time, and the bytes of their bodies that may lie
/// unread.
const MAX_STREAMS: u32 = 100;
const MAX_UNREAD_BYTES: u32 = 64 << 10;

/// One type for every port, so that the binary holds one copy of the HTTP server.
trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// The certificates that a caller showed. It holds the first one's key, but whether to trust them
/// is still open.
pub type Chain = Arc<[CertificateDer<'static>]>;
pub type Handler =
    Arc<dyn Fn(Chain, Request) -> BoxFuture<'static, Result<Response, Refusal>> + Send + Sync>;

/// The connection that a request came on.
pub struct Caller(Option<Arc<Visit>>);

impl Caller {
    pub fn of(request: &http::Extensions) -> Self {
        Self(request.get().cloned())
    }

    /// Says that the caller has been let in, so that its connection isn't closed to make room for
    /// strangers.
    pub fn vouch(&self) {
        if let Some(visit) = &self.0 {
            visit.end();
        }
    }
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let ip = address.ip();
    // As for kubelet, an unspecified address means both families where the kernel has both.
    let (socket, ip) = match (TcpSocket::new_v6(), ip) {
        (Ok(socket), ip) if ip.is_unspecified() => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, Ipv6Addr::UNSPECIFIED.into())
        }
        (_, ip) if ip.is_unspecified() => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
        (_, IpAddr::V4(_)) => (TcpSocket::new_v4()?, ip),
        (socket, IpAddr::V6(_)) => (socket?, ip),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(ip, address.port()))?;
    socket.listen(1024)
}

pub fn serve_plain(listener: TcpListener, handler: Handler) {
    tokio::spawn(accept(
        listener,
        Box::new(move |stream, visit| {
            converse(
                Box::new(stream),
                false,
                Chain::default(),
                visit,
                handler.clone(),
            )
            .boxed()
        }),
    ));
}

pub fn serve_tls(listener: TcpListener, acceptor: TlsAcceptor, handler: Handler) {
    let serve =
        move |stream, visit| secure(acceptor.accept(stream), visit, handler.clone()).boxed();
    tokio::spawn(accept(listener, Box::new(serve)));
}

async fn secure(handshake: tokio_rustls::Accept<TcpStream>, visit: Arc<Visit>, handler: Handler) {
    let stream = match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake)
        .await
        .unwrap_or_else(|late| Err(late.into()))
    {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!("TLS handshake failed: {error}"),
    };
    let chain = stream
        .get_ref()
        .1
        .peer_certificates()
        .unwrap_or_default()
        .into();
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    converse(Box::new(stream), is_http2, chain, visit, handler).await;
}

type Serve = Box<dyn Fn(TcpStream, Arc<Visit>) -> BoxFuture<'static, ()> + Send>;

async fn accept(listener: TcpListener, serve: Serve) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let strangers = Strangers::default();
    for number in 0.. {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Out of descriptors, most likely, and trying again at once would spin.
                tracing::warn!("can't accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Ok(place) = room.clone().try_acquire_owned() else {
            tracing::warn!("refused a connection: {MAX_CONNECTIONS} are open on that port");
            continue;
        };
        if let Err(error) = tune(&stream) {
            tracing::debug!("can't set a connection's options: {error}");
        }
        let visit = Arc::new(strangers.admit(number).await);
        let serving = serve(stream, visit.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = serving => {}
                () = visit.dismissed() => tracing::warn!("closed a connection: too many have shown no credentials"),
            }
            drop(place);
        });
    }
}

/// Keystrokes go out at once, and a follower or a shell whose client has vanished ends.
fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, Duration::from_secs(180))?)
}

async fn converse(
    connection: Box<dyn Connection>,
    is_http2: bool,
    chain: Chain,
    visit: Arc<Visit>,
    handler: Handler,
) {
    let service = hyper::service::service_fn(move |mut request: Request| {
        request.extensions_mut().insert(visit.clone());
        handler(chain.clone(), request)
            .map(|answer| Ok::<_, Infallible>(answer.unwrap_or_else(Refusal::into_response)))
    });
    let ended = if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(HEAD_TIMEOUT)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(MAX_UNREAD_BYTES);
        let mut serving = Box::pin(builder.serve_connection(TokioIo::new(connection), service));
        match tokio::time::timeout(HEAD_TIMEOUT, &mut serving).await {
            Ok(ended) => ended,
            Err(_) => {
                // Requests under way go on, and the next one dials again.
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        }
    } else {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES);
        builder
            .serve_connection(TokioIo::new(connection), service)
            .with_upgrades()
            .await
    };
    if let Err(error) = ended {
        tracing::debug!("a connection ended badly: {error}");
    }
}
