//! Opens the ports, and hands their requests to the routes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::FutureExt;
use plimsoll_serving::listen::{self, PeerCertificates};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::auth::Gate;
use crate::reply::Request;
use crate::route::{Port, Route};
use crate::{Error, Server, routes};

pub(crate) fn bind(field: &'static str, ip: IpAddr, port: u16) -> Result<TcpListener, Error> {
    let address = SocketAddr::new(ip, port);
    listen::bind(address).map_err(|cause| Error::Listen {
        field,
        address,
        cause,
    })
}

pub(crate) fn serve_plain(listener: TcpListener, port: Port, server: Arc<Server>) {
    let handler = move |_, request: Request| {
        let server = server.clone();
        async move { routes::answer(&server, port, Route::parse(request.uri().path()), request).await }.boxed()
    };
    listen::serve_plain(listener, Arc::new(handler));
}

pub(crate) fn serve_tls(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    gate: Gate,
    server: Arc<Server>,
) {
    let gate = Arc::new(gate);
    let handler = move |chain: PeerCertificates, request: Request| {
        let (gate, server) = (gate.clone(), server.clone());
        async move {
            let route = Route::parse(request.uri().path());
            gate.admit(
                &chain,
                request.headers(),
                request.method(),
                route.subresources(),
            )
            .await?;
            plimsoll_serving::listen::mark_authenticated(request.extensions());
            routes::answer(&server, Port::Secure, route, request).await
        }
        .boxed()
    };
    listen::serve_tls(listener, acceptor, Arc::new(handler));
}
