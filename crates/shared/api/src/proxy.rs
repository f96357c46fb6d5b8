//! The way to a server: straight, or through an HTTP, HTTPS or SOCKS5 proxy.

#![deny(clippy::indexing_slicing)]

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures::{TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

use crate::Error;

/// HTTP/1.1 has no pings, so the kernel probes a connection that has been silent for this long.
const PROBE_AFTER: Duration = Duration::from_secs(40);
const PROBE_PERIOD: Duration = Duration::from_secs(10);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The kubeconfig's proxy, or else the one that the environment's `variable`s give for this server.
pub(crate) fn choose(
    config: &kube::Config,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, Error> {
    let server = &config.cluster_url;
    if let Some(url) = &config.proxy_url {
        let proxy = Matcher::builder()
            .all(url.to_string())
            .build()
            .intercept(server);
        let known = proxy
            .filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5")));
        return known
            .map(Some)
            .ok_or_else(|| Error::Kubeconfig("proxy-url must be http, https or socks5".into()));
    }
    if host(server) == "localhost"
        || host(server)
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
    {
        return Ok(None);
    }
    let either_case = |name: &str| {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        set(name)
            .or_else(|| set(&name.to_lowercase()))
            .unwrap_or_default()
    };
    // An exemption may name a port, which the matcher doesn't read.
    let (exempt, own_port) = (either_case("NO_PROXY"), format!(":{}", port(server)));
    let exempt: Vec<_> = exempt
        .split(',')
        .map(|entry| {
            entry
                .trim()
                .trim_end_matches(&own_port)
                .trim_start_matches("*.")
        })
        .collect();
    let matcher = Matcher::builder()
        .http(either_case("HTTP_PROXY"))
        .https(either_case("HTTPS_PROXY"));
    Ok(matcher.no(exempt.join(",")).build().intercept(server))
}

/// Opens a stream to `server`. An HTTPS proxy is checked against the authority in `tls`, as
/// upstream's client checks it.
pub(crate) async fn open(
    server: &Uri,
    proxy: Option<&Intercept>,
    tls: Option<&Arc<ClientConfig>>,
) -> io::Result<Box<dyn Stream>> {
    let Some(proxy) = proxy else {
        return Ok(Box::new(connect(server).await?));
    };
    let address = proxy.uri().clone();
    let failed = |cause: &dyn std::error::Error| {
        io::Error::other(format!("the proxy {}: {cause}", host(proxy.uri())))
    };
    let mut stream: Box<dyn Stream> =
        Box::new(connect(&address).await.map_err(|error| failed(&error))?);
    if address.scheme_str() == Some("https") {
        let mut tls = ClientConfig::clone(
            tls.ok_or_else(|| io::Error::other("an HTTPS proxy needs an HTTPS server"))?,
        );
        tls.alpn_protocols.clear();
        let name =
            ServerName::try_from(host(&address).to_owned()).map_err(|error| failed(&error))?;
        let secured = TlsConnector::from(Arc::new(tls))
            .connect(name, stream)
            .await;
        stream = Box::new(secured.map_err(|error| failed(&error))?);
    }
    Ok(tunnel(stream, proxy, server.clone())
        .await
        .map_err(|error| failed(&*error))?
        .into_inner())
}

/// Asks the proxy at the other end of `stream` to join it to `server`.
fn tunnel(
    stream: Box<dyn Stream>,
    proxy: &Intercept,
    server: Uri,
) -> BoxFuture<'static, Result<TokioIo<Box<dyn Stream>>, BoxError>> {
    let (address, mut stream) = (proxy.uri().clone(), Some(TokioIo::new(stream)));
    let opened = tower::service_fn(move |_: Uri| {
        std::future::ready(
            stream
                .take()
                .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
        )
    });
    if address
        .scheme_str()
        .is_some_and(|scheme| scheme.starts_with("socks"))
    {
        let mut socks = SocksV5::new(address, opened);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Box::pin(socks.oneshot(server).err_into());
    }
    let mut tunnel = Tunnel::new(address, opened);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    Box::pin(tunnel.oneshot(server).err_into())
}

async fn connect(url: &Uri) -> io::Result<TcpStream> {
    let (host, port) = (host(url), port(url));
    let stream = TcpStream::connect((host, port)).await;
    let stream =
        stream.map_err(|error| io::Error::new(error.kind(), format!("{host}:{port}: {error}")))?;
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(&stream, PROBE_PERIOD)?;
    sockopt::set_tcp_keepcnt(&stream, 3)?;
    Ok(stream)
}

/// Without the brackets of an IPv6 address.
pub(crate) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(match url.scheme_str() {
        Some("http") => 80,
        Some("socks5" | "socks5h") => 1080,
        _ => 443,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeconfigs_proxy_comes_first_and_the_environments_has_exemptions() {
        let chosen = |server: &str, own: Option<&str>, exempt: &str| {
            let mut config = kube::Config::new(server.parse().unwrap());
            config.proxy_url = own.map(|url| url.parse().unwrap());
            let variable = |name: &str| match name {
                "https_proxy" => Some("outer:3128".to_owned()),
                "NO_PROXY" => Some(exempt.to_owned()),
                _ => None,
            };
            choose(&config, variable).map(|proxy| proxy.map(|proxy| host(proxy.uri()).to_owned()))
        };
        assert_eq!(
            chosen("https://127.0.0.1", Some("socks5://own"), "*")
                .unwrap()
                .as_deref(),
            Some("own")
        );
        assert!(chosen("https://api", Some("ftp://own"), "").is_err());
        for exempt in ["", "other", "api.lan:443", "10.0.0.0/8"] {
            assert_eq!(
                chosen("https://api.lan:6443", None, exempt)
                    .unwrap()
                    .as_deref(),
                Some("outer"),
                "{exempt}"
            );
        }
        for (server, exempt) in [
            ("https://localhost", ""),
            ("https://[::1]:6443", ""),
            ("http://api.lan", ""),
            ("https://10.1.2.3", "a, 10.0.0.0/8"),
            ("https://api.lan:6443", "api.lan:6443"),
            ("https://api.lan", "*.lan"),
            ("https://api.lan", "*"),
        ] {
            assert_eq!(
                chosen(server, None, exempt).unwrap(),
                None,
                "{server} with {exempt}"
            );
        }
    }
}
