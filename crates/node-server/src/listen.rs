//! Accepts connections, within limits, and hands their requests to the routes.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::auth::Gate;
use crate::reply::{Refusal, Request, Response};
use crate::route::{Port, Route};
use crate::{Error, Server, routes};

const MAX_CONNECTIONS: usize = 1000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's head to arrive. It is also how long an idle connection is kept, so it outlasts a scrape interval.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
/// An exec's command travels in the URL, of which hyper takes 64 KiB.
const MAX_HEAD_BYTES: usize = 128 << 10;

/// One type for every port, so that the binary holds one copy of the HTTP server.
trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

type Handler = Box<dyn Fn(Request) -> BoxFuture<'static, Result<Response, Refusal>> + Send + Sync>;

pub(crate) fn bind(field: &'static str, ip: IpAddr, port: u16) -> Result<TcpListener, Error> {
    let listen = || {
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
        socket.bind(SocketAddr::new(ip, port))?;
        socket.listen(1024)
    };
    listen().map_err(|cause| Error::Listen { field, address: SocketAddr::new(ip, port), cause })
}

pub(crate) fn serve_plain(listener: TcpListener, port: Port, server: Arc<Server>) {
    tokio::spawn(accept(
        listener,
        Box::new(move |stream| {
            let server = server.clone();
            let handler = move |request: Request| {
                let server = server.clone();
                async move { routes::answer(&server, port, Route::parse(request.uri().path()), request).await }.boxed()
            };
            converse(Box::new(stream), Box::new(handler)).boxed()
        }),
    ));
}

pub(crate) fn serve_tls(listener: TcpListener, acceptor: TlsAcceptor, gate: Gate, server: Arc<Server>) {
    let gate = Arc::new(gate);
    tokio::spawn(accept(
        listener,
        Box::new(move |stream| secure(acceptor.accept(stream), gate.clone(), server.clone()).boxed()),
    ));
}

async fn secure(handshake: tokio_rustls::Accept<TcpStream>, gate: Arc<Gate>, server: Arc<Server>) {
    let stream = match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(|late| Err(late.into()))
    {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!("TLS handshake failed: {error}"),
    };
    let chain: Arc<[_]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
    let handler = move |request: Request| {
        let (gate, server, chain) = (gate.clone(), server.clone(), chain.clone());
        async move {
            let route = Route::parse(request.uri().path());
            gate.admit(&chain, request.headers(), request.method(), route.subresources()).await?;
            routes::answer(&server, Port::Secure, route, request).await
        }
        .boxed()
    };
    converse(Box::new(stream), Box::new(handler)).await;
}

async fn accept(listener: TcpListener, serve: Box<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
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
        tokio::spawn(serve(stream).map(|()| drop(place)));
    }
}

/// Keystrokes go out at once, and a follower or a shell whose client has vanished ends.
fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, Duration::from_secs(180))?)
}

async fn converse(connection: Box<dyn Connection>, handler: Handler) {
    let service = hyper::service::service_fn(move |request| {
        handler(request).map(|answer| Ok::<_, Infallible>(answer.unwrap_or_else(Refusal::into_response)))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = builder.serve_connection(TokioIo::new(connection), service).with_upgrades().await {
        tracing::debug!("a connection ended badly: {error}");
    }
}
