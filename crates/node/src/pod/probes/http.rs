//! The HTTP GET of probes and hooks.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    api::core::v1::{Container, HTTPGetAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use plimsoll_model::items;
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY: usize = 10 << 10;
const UNSAFE_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub fn port(wanted: &IntOrString, container: &Container) -> Result<u16, String> {
    let number = match wanted {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            let named = items(&container.ports).iter().find(|port| port.name.as_ref() == Some(name));
            named.map(|port| port.container_port).or(name.parse().ok())
        }
    };
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| format!("the container has no port {wanted:?}"))
}

/// A connection that ends with a reset, and so leaves no socket in TIME_WAIT on either side.
pub async fn connect(host: &str, port: u16) -> Result<TcpStream, String> {
    let stream = TcpStream::connect((host, port)).await.map_err(|error| {
        format!(
            "dial tcp {host}:{port}: connect: {}",
            error.to_string().split(" (os").next().unwrap_or_default().to_lowercase()
        )
    })?;
    rustix::net::sockopt::set_socket_linger(&stream, Some(std::time::Duration::ZERO))
        .map_err(|error| error.to_string())?;
    Ok(stream)
}

/// Returns the status code, after following redirects as long as they stay on the same host.
pub async fn get(action: &HTTPGetAction, container: &Container, ip: &str, agent: &str) -> Result<u16, String> {
    let host = action.host.as_deref().filter(|host| !host.is_empty()).unwrap_or(ip);
    let bracketed = if host.contains(':') { format!("[{host}]") } else { host.into() };
    let scheme = action.scheme.as_deref().unwrap_or("HTTP").to_lowercase();
    let path = action.path.as_deref().unwrap_or_default();
    let mut url =
        format!("{scheme}://{bracketed}:{}/{}", port(&action.port, container)?, path.strip_prefix('/').unwrap_or(path));
    let headers = headers(action, agent)?;
    for _ in 0..MAX_REDIRECTS {
        let failed = |cause: String| format!("Get {url:?}: {cause}");
        let uri: Uri =
            utf8_percent_encode(&url, UNSAFE_IN_URL).to_string().parse().map_err(|_| failed("not a URL".into()))?;
        let (code, location) = fetch(host, &uri, headers.clone()).await.map_err(failed)?;
        let next = location.filter(|_| matches!(code, 301..=303 | 307 | 308)).map(|location| resolve(&uri, &location));
        match next.filter(|next| next.parse::<Uri>().is_ok_and(|next| next.host() == Some(&bracketed))) {
            Some(next) => url = next,
            None => return Ok(code),
        }
    }
    Err(format!("Get {url:?}: stopped after {MAX_REDIRECTS} redirects"))
}

fn headers(action: &HTTPGetAction, agent: &str) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for own in items(&action.http_headers) {
        let pair = HeaderName::try_from(&own.name).ok().zip(HeaderValue::try_from(&own.value).ok());
        let (name, value) = pair.ok_or_else(|| format!("invalid header {:?}", own.name))?;
        headers.append(name, value);
    }
    let agent = HeaderValue::try_from(format!("{agent}/1.34")).map_err(|error| error.to_string())?;
    for (name, default) in [(header::USER_AGENT, agent), (header::ACCEPT, HeaderValue::from_static("*/*"))] {
        // An empty value asks for no such header.
        if headers.entry(&name).or_insert(default).is_empty() {
            headers.remove(name);
        }
    }
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    Ok(headers)
}

fn resolve(base: &Uri, location: &str) -> String {
    let (scheme, authority) = (base.scheme_str().unwrap_or("http"), base.authority().map_or("", |host| host.as_str()));
    match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/').unwrap_or_default().0),
    }
}

async fn fetch(host: &str, uri: &Uri, mut headers: HeaderMap) -> Result<(u16, Option<String>), String> {
    let secure = uri.scheme_str() == Some("https");
    let stream = connect(host, uri.port_u16().unwrap_or(if secure { 443 } else { 80 })).await?;
    if let Some(authority) = uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
        headers.entry(header::HOST).or_insert(authority);
    }
    let mut request = http::Request::new(Empty::new());
    (*request.headers_mut(), *request.uri_mut()) =
        (headers, uri.path_and_query().cloned().map(Into::into).unwrap_or_default());
    let exchanged = if secure {
        let name = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
        let stream = Box::pin(TLS.clone()?.connect(name, stream)).await.map_err(|error| error.to_string())?;
        Box::pin(exchange(stream, request)).await
    } else {
        exchange(stream, request).await
    };
    exchanged.map_err(|error| error.to_string())
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    request: http::Request<Empty<Bytes>>,
) -> hyper::Result<(u16, Option<String>)> {
    let (mut sender, connection) =
        hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    let mut talk = pin!(async {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        // Read on, so that the server isn't cut off while it writes a short answer.
        let mut read = 0;
        while let Some(frame) = body.frame().await.filter(|_| read < MAX_BODY) {
            read += frame?.data_ref().map_or(0, Bytes::len);
        }
        let location = head.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        Ok((head.status.as_u16(), location.map(Into::into)))
    });
    // Never shut down from our side: whoever closes first is left with the socket in TIME_WAIT.
    tokio::select! {
        answer = &mut talk => answer,
        _closed = connection.without_shutdown() => talk.await,
    }
}

static TLS: LazyLock<Result<TlsConnector, String>> = LazyLock::new(|| {
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(plimsoll_node_certs::crypto()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer)).with_no_client_auth()).into())
});

/// Kubernetes defines probes as not checking the server's certificate.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        plimsoll_node_certs::crypto().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_against_the_request() {
        let base = "http://pod:80/a/b?c".parse().unwrap();
        let resolved = ["d", "/d", "//other/d", "https://pod/d"].map(|location| resolve(&base, location));
        assert_eq!(resolved, ["http://pod:80/a/d", "http://pod:80/d", "http://other/d", "https://pod/d"]);
    }
}
