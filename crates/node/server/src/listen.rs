//! Opens the ports, and passes their requests to the handlers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::FutureExt;
use plimsoll_serving::listen::{self, PeerCertificates};
use plimsoll_serving::reply::Request;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Error;
use crate::auth::AuthFilter;
use crate::handlers::{self, Server};
use crate::route::{Port, Route};

/// `field` is the setting that an error names.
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
        async move {
            let route = Route::parse(request.uri().path());
            handlers::answer(&server, port, route, request).await
        }
        .boxed()
    };
    listen::serve_plain(listener, Arc::new(handler));
}

pub(crate) fn serve_tls(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    auth: AuthFilter,
    server: Arc<Server>,
) {
    let auth = Arc::new(auth);
    let handler = move |chain: PeerCertificates, request: Request| {
        let auth = auth.clone();
        let server = server.clone();
        async move {
            let route = Route::parse(request.uri().path());
            auth.check(
                &chain,
                request.headers(),
                request.method(),
                route.subresources(),
            )
            .await?;
            listen::mark_authenticated(request.extensions());
            handlers::answer(&server, Port::Secure, route, request).await
        }
        .boxed()
    };
    listen::serve_tls(listener, acceptor, Arc::new(handler));
}
