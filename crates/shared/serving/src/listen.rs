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
use tokio_rustls::{Accept, TlsAcceptor};

use crate::reply::{HttpError, Request, Response};
use crate::unauthenticated::{Slot, Unauthenticated};

/// The most connections that one port holds open.
const MAX_CONNECTIONS: usize = 1000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request's headers may take to arrive. An idle connection is kept for as long, which
/// is more than the usual interval between scrapes.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
/// An exec's command travels in the URL, which hyper allows 64 KiB.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// The most requests at a time on one HTTP/2 connection.
const MAX_STREAMS: u32 = 100;
/// The most bytes of request bodies that one HTTP/2 connection buffers.
const MAX_UNREAD_BYTES: u32 = 64 << 10;
/// The kernel starts to probe a connection that has been silent for this long.
const TCP_KEEPALIVE: Duration = Duration::from_secs(180);

/// Plain and TLS streams are boxed as this, so that the binary holds one copy of the HTTP server.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The certificates that a client showed. TLS has proved that it holds the first one's key, but the
/// handler must still verify them.
pub type PeerCertificates = Arc<[CertificateDer<'static>]>;
/// Answers the requests of one port.
pub type Handler = Arc<dyn Fn(PeerCertificates, Request) -> HandlerFuture + Send + Sync>;
type HandlerFuture = BoxFuture<'static, Result<Response, HttpError>>;

/// Records that a request's client is authenticated, so that its connection is never closed to make
/// room for unauthenticated ones. It takes the request's extensions.
pub fn mark_authenticated(request: &http::Extensions) {
    if let Some(slot) = request.get::<Arc<Slot>>() {
        slot.release();
    }
}

/// Listens on `address`. As for kubelet, an unspecified address means both IPv4 and IPv6, if the
/// kernel has both.
pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let ip = address.ip();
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

/// Serves plain HTTP/1.1 in the background.
pub fn serve_plain(listener: TcpListener, handler: Handler) {
    let serve = move |stream, slot| {
        let connection = Connection {
            stream: Box::new(stream),
            is_http2: false,
            certificates: PeerCertificates::default(),
            slot,
        };
        connection.serve(handler.clone()).boxed()
    };
    tokio::spawn(accept_loop(listener, Box::new(serve)));
}

/// Serves HTTPS in the background.
pub fn serve_tls(listener: TcpListener, acceptor: TlsAcceptor, handler: Handler) {
    let serve = move |stream, slot| {
        serve_after_handshake(acceptor.accept(stream), slot, handler.clone()).boxed()
    };
    tokio::spawn(accept_loop(listener, Box::new(serve)));
}

async fn serve_after_handshake(handshake: Accept<TcpStream>, slot: Arc<Slot>, handler: Handler) {
    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await;
    let stream = match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!("TLS handshake failed: {error}"),
    };
    let (_, session) = stream.get_ref();
    let connection = Connection {
        is_http2: session.alpn_protocol() == Some(b"h2"),
        certificates: session.peer_certificates().unwrap_or_default().into(),
        stream: Box::new(stream),
        slot,
    };
    connection.serve(handler).await;
}

type ServeFn = Box<dyn Fn(TcpStream, Arc<Slot>) -> BoxFuture<'static, ()> + Send>;

async fn accept_loop(listener: TcpListener, serve: ServeFn) {
    let open_connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let unauthenticated = Unauthenticated::default();
    for number in 0.. {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // The likely cause is a lack of file descriptors, so a retry at once would spin.
                tracing::warn!("can't accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Ok(permit) = open_connections.clone().try_acquire_owned() else {
            tracing::warn!("refused a connection: {MAX_CONNECTIONS} are open on that port");
            continue;
        };
        if let Err(error) = set_socket_options(&stream) {
            tracing::debug!("can't set a connection's options: {error}");
        }
        let slot = Arc::new(unauthenticated.admit(number).await);
        let serving = serve(stream, slot.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = serving => {}
                () = slot.evicted() => {
                    tracing::warn!("closed a connection: too many have shown no credentials");
                }
            }
            drop(permit);
        });
    }
}

/// Without a delay, an exec's keystrokes go out at once. With keep-alive probes, an exec or a
/// followed log ends when its client has vanished.
fn set_socket_options(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, TCP_KEEPALIVE)?)
}

/// A connection that is ready for HTTP.
struct Connection {
    stream: Box<dyn Stream>,
    is_http2: bool,
    certificates: PeerCertificates,
    slot: Arc<Slot>,
}

impl Connection {
    async fn serve(self, handler: Handler) {
        let service = hyper::service::service_fn(move |mut request: Request| {
            request.extensions_mut().insert(self.slot.clone());
            handler(self.certificates.clone(), request)
                .map(|result| Ok::<_, Infallible>(result.unwrap_or_else(HttpError::into_response)))
        });
        let io = TokioIo::new(self.stream);
        let result = if self.is_http2 {
            let mut serving = Box::pin(http2_builder().serve_connection(io, service));
            match tokio::time::timeout(HEAD_TIMEOUT, &mut serving).await {
                Ok(result) => result,
                // HTTP/2 has no timeout for idle connections, so each one is retired at this age.
                // Requests in flight go on, and the client reconnects for its next.
                Err(_) => {
                    serving.as_mut().graceful_shutdown();
                    serving.await
                }
            }
        } else {
            let serving = http1_builder().serve_connection(io, service);
            serving.with_upgrades().await
        };
        if let Err(error) = result {
            tracing::debug!("a connection ended badly: {error}");
        }
    }
}

fn http1_builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    builder
}

fn http2_builder() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIMEOUT)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(MAX_UNREAD_BYTES);
    builder
}
