//! Opens a stream to a server, directly or through an HTTP, HTTPS or SOCKS5 proxy.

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

/// Returns the kubeconfig's proxy, or else the one that the environment gives for this server.
/// `variable` reads an environment variable.
pub(crate) fn choose(
    config: &kube::Config,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, Error> {
    let server = &config.cluster_url;
    let Some(url) = &config.proxy_url else {
        return Ok(from_environment(server, variable));
    };
    let matcher = Matcher::builder().all(url.to_string()).build();
    match matcher.intercept(server) {
        Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5")) => {
            Ok(Some(proxy))
        }
        _ => Err(Error::Kubeconfig(
            "proxy-url must be http, https or socks5".into(),
        )),
    }
}

fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Intercept> {
    let is_loopback = |address: IpAddr| address.is_loopback();
    if host(server) == "localhost" || host(server).parse().is_ok_and(is_loopback) {
        return None;
    }
    let in_either_case = |name: &str| {
        let value = |name: &str| variable(name).filter(|value| !value.is_empty());
        value(name)
            .or_else(|| value(&name.to_lowercase()))
            .unwrap_or_default()
    };
    // Go lets an entry of NO_PROXY name a port or start with `*.`. hyper's matcher reads neither.
    let server_port = format!(":{}", port(server));
    let no_proxy = in_either_case("NO_PROXY");
    let exemptions: Vec<_> = no_proxy
        .split(',')
        .map(|entry| entry.trim().trim_end_matches(&server_port))
        .map(|entry| entry.trim_start_matches("*."))
        .collect();
    Matcher::builder()
        .http(in_either_case("HTTP_PROXY"))
        .https(in_either_case("HTTPS_PROXY"))
        .no(exemptions.join(","))
        .build()
        .intercept(server)
}

/// Opens a stream to `server`. An HTTPS proxy is verified with the server's authority in `tls`, as
/// client-go does.
pub(crate) async fn open(
    server: &Uri,
    proxy: Option<&Intercept>,
    tls: Option<&Arc<ClientConfig>>,
) -> io::Result<Box<dyn Stream>> {
    let Some(proxy) = proxy else {
        return Ok(Box::new(connect(server).await?));
    };
    let address = proxy.uri();
    let failed = |cause: &dyn std::error::Error| {
        io::Error::other(format!("the proxy {}: {cause}", host(address)))
    };
    let tcp = connect(address).await.map_err(|error| failed(&error))?;
    let stream: Box<dyn Stream> = if address.scheme_str() == Some("https") {
        let Some(tls) = tls else {
            return Err(io::Error::other("an HTTPS proxy needs an HTTPS server"));
        };
        let mut tls = ClientConfig::clone(tls);
        tls.alpn_protocols.clear();
        let name =
            ServerName::try_from(host(address).to_owned()).map_err(|error| failed(&error))?;
        let secured = TlsConnector::from(Arc::new(tls)).connect(name, tcp).await;
        Box::new(secured.map_err(|error| failed(&error))?)
    } else {
        Box::new(tcp)
    };
    let tunneled = tunnel(stream, proxy, server.clone()).await;
    Ok(tunneled.map_err(|error| failed(&*error))?.into_inner())
}

/// Asks the proxy at the other end of `stream` to connect it to `server`.
fn tunnel(
    stream: Box<dyn Stream>,
    proxy: &Intercept,
    server: Uri,
) -> BoxFuture<'static, Result<TokioIo<Box<dyn Stream>>, BoxError>> {
    let address = proxy.uri().clone();
    // hyper's tunnels want a connector. This one hands out the stream that is already open.
    let mut stream = Some(TokioIo::new(stream));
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
    let host = host(url);
    let port = port(url);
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

/// The URL's host, without the brackets of an IPv6 address.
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
