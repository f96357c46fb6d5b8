//! The HTTP GET of probes and hooks.

use std::sync::LazyLock;
use std::{error::Error, io, net::Ipv6Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::{Container, HTTPGetAction};
use percent_encoding::percent_decode_str;
use plimsoll_base::task::Task;
use plimsoll_model::items;
use plimsoll_model::version::KUBERNETES;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{dial, error::ProbeError, tls, url::Url, write_first::WriteFirst};

const NOT_IN_HOST: &str = " #/:?@[\\]^`{|}";
const MAX_REDIRECTS: usize = 10;
const MAX_BODY: usize = 10 << 10;
/// The most headers in a request or a response. A `HeaderMap` panics at about twice as many.
pub const MAX_HEADERS: usize = 10_000;
const MAX_HTTP_2_HEADER_BYTES: u32 = 256 << 10;

/// Who sends a request. kubelet has a client for each, and they send different headers.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Probe,
    Hook,
}

impl Sender {
    pub(super) fn user_agent(self) -> &'static str {
        static PROBE: LazyLock<String> = LazyLock::new(|| format!("kube-probe/{KUBERNETES}"));
        static HOOK: LazyLock<String> = LazyLock::new(|| format!("kube-lifecycle/{KUBERNETES}"));
        match self {
            Self::Probe => &PROBE,
            Self::Hook => &HOOK,
        }
    }
}

/// A response whose body is still to be read. Dropping it closes the connection.
pub struct Reply {
    response: Response<Incoming>,
    _connection: Task,
}

impl Reply {
    pub fn code(&self) -> u16 {
        self.response.status().as_u16()
    }

    fn location(&self) -> Option<String> {
        let location = self
            .response
            .headers()
            .get(header::LOCATION)
            .filter(|location| !location.is_empty())?;
        matches!(self.code(), 301..=303 | 307 | 308)
            .then(|| String::from_utf8_lossy(location.as_bytes()).into())
    }

    /// Reads the start of the body, so that the server isn't cut off while it writes a short
    /// response.
    pub async fn drain(&mut self) -> Result<(), hyper::Error> {
        let framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let ends_with_connection = framing
            .iter()
            .all(|name| !self.response.headers().contains_key(name));
        let mut left = MAX_BODY;
        while left > 0 {
            match self.response.body_mut().frame().await {
                Some(Ok(frame)) => {
                    left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len))
                }
                // Many servers close a TLS connection without sending `close_notify`.
                Some(Err(error)) if ends_with_connection && is_early_end(&error) => break,
                Some(Err(error)) => return Err(error),
                None => break,
            }
        }
        Ok(())
    }
}

fn is_early_end(error: &hyper::Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

/// Builds the action's URL. It fails wherever kubelet can't build a request either.
pub fn url(action: &HTTPGetAction, container: &Container, ip: &str) -> Result<Url, ProbeError> {
    let host = dial::host(&action.host, ip)?;
    let port = dial::port(&action.port, container)?;
    // The API server takes any text as a host, such as `http://localhost`.
    let is_ipv6 = host
        .split('%')
        .next()
        .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    if !is_ipv6
        && host.contains(|letter: char| letter.is_ascii_control() || NOT_IN_HOST.contains(letter))
    {
        return Err(ProbeError::InvalidHost(host.to_owned()));
    }
    let scheme = action
        .scheme
        .as_deref()
        .filter(|scheme| !scheme.is_empty())
        .unwrap_or("http");
    Ok(Url::new(
        scheme,
        host,
        port,
        action.path.as_deref().unwrap_or_default(),
    ))
}

/// Sends the action's request, and follows redirects as long as they stay on the same host.
/// `max_headers` is how many headers a response may have.
pub async fn get(
    action: &HTTPGetAction,
    container: &Container,
    ip: &str,
    sender: Sender,
    max_headers: usize,
) -> Result<Reply, ProbeError> {
    let mut url = url(action, container, ip)?;
    let mut headers = headers(action, sender)?;
    let has_own_referer = headers.contains_key(header::REFERER);
    let mut last_location = String::new();
    for _ in 0..MAX_REDIRECTS {
        let mut reply = fetch(&url, headers.clone(), max_headers)
            .await
            .map_err(|error| error.with_url(&url))?;
        let Some(location) = reply.location() else {
            return Ok(reply);
        };
        let unreadable = || ProbeError::InvalidLocation(location.clone()).with_url(&url);
        let (next, is_absolute) = url.follow(&location).ok_or_else(unreadable)?;
        if next.host() != url.host() {
            return Ok(reply);
        }
        // A redirect counts even if its body is broken.
        let _ = reply.drain().await;
        if is_absolute {
            headers.remove(header::HOST);
        }
        if !has_own_referer {
            headers.insert(
                header::REFERER,
                HeaderValue::from_bytes(url.to_string().as_bytes()).map_err(ProbeError::client)?,
            );
        }
        url = next;
        last_location = location;
    }
    // As in Go, the error quotes the last redirect, unless that could hold a password.
    let shown = if last_location.contains('@') {
        url.to_string()
    } else {
        last_location
    };
    Err(ProbeError::TooManyRedirects(MAX_REDIRECTS).with_url(&shown))
}

/// Builds the request's headers: the pod's own, and kubelet's defaults for the rest.
fn headers(action: &HTTPGetAction, sender: Sender) -> Result<HeaderMap, ProbeError> {
    let configured = items(&action.http_headers);
    if configured.len() > MAX_HEADERS {
        return Err(ProbeError::TooManyRequestHeaders {
            count: configured.len(),
            limit: MAX_HEADERS,
        });
    }
    let mut headers = HeaderMap::new();
    for own in configured {
        let name = HeaderName::try_from(&own.name).map_err(ProbeError::client)?;
        let value = HeaderValue::from_bytes(own.value.trim_matches([' ', '\t']).as_bytes());
        let value = value.map_err(|_| ProbeError::InvalidHeaderValue(own.name.clone()))?;
        headers
            .try_append(name, value)
            .map_err(ProbeError::client)?;
    }
    // Reserving can fail gracefully, while the inserts that follow would panic.
    headers.try_reserve(8).map_err(ProbeError::client)?;
    let agent = HeaderValue::from_static(sender.user_agent());
    for (name, default) in [
        (header::USER_AGENT, agent),
        (header::ACCEPT, HeaderValue::from_static("*/*")),
    ] {
        // An empty value asks for no such header.
        if headers.entry(&name).or_insert(default).is_empty() {
            headers.remove(name);
        }
    }
    // The request has no body, whatever the pod says.
    for name in [
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::TRAILER,
    ] {
        headers.remove(name);
    }
    if sender == Sender::Hook {
        // Nothing reads the body, so it need not be unpacked.
        if !headers.contains_key(header::RANGE) {
            headers
                .entry(header::ACCEPT_ENCODING)
                .or_insert(HeaderValue::from_static("gzip"));
        }
        return Ok(headers);
    }
    let close = HeaderValue::from_static("close");
    if !headers
        .get_all(header::CONNECTION)
        .iter()
        .any(|value| value == close)
    {
        headers.append(header::CONNECTION, close);
    }
    Ok(headers)
}

/// Makes one request on a new connection.
async fn fetch(url: &Url, mut headers: HeaderMap, max_headers: usize) -> Result<Reply, ProbeError> {
    let port = url.port().ok_or(ProbeError::UnsupportedUrl)?;
    let host = match headers.remove(header::HOST).filter(|host| !host.is_empty()) {
        Some(own) => own,
        None => HeaderValue::try_from(&url.authority).map_err(ProbeError::client)?,
    };
    if let Some(user) = &url.user {
        let pair: Vec<u8> = percent_decode_str(user)
            .chain((!user.contains(':')).then_some(b':'))
            .collect();
        let basic = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair)))
            .map_err(ProbeError::client)?;
        headers.entry(header::AUTHORIZATION).or_insert(basic);
    }
    let mut request = Request::get(url.path_and_query())
        .body(Empty::new())
        .map_err(ProbeError::client)?;
    *request.headers_mut() = headers;

    let stream = dial::connect(url.host(), port).await?;
    if url.scheme == "http" {
        return over_http_1(stream, request, host, max_headers).await;
    }
    let stream = Box::pin(tls::connect(url.host(), stream)).await?;
    if stream.get_ref().1.alpn_protocol() == Some(tls::HTTP_2) {
        Box::pin(over_http_2(stream, request, host)).await
    } else {
        Box::pin(over_http_1(stream, request, host, max_headers)).await
    }
}

async fn over_http_1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut request: Request<Empty<Bytes>>,
    host: HeaderValue,
    max_headers: usize,
) -> Result<Reply, ProbeError> {
    request.headers_mut().insert(header::HOST, host);
    let handshake = http1::Builder::new()
        .title_case_headers(true)
        .max_headers(max_headers)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(WriteFirst::new(stream)));
    let (mut sender, connection) = handshake.await.map_err(ProbeError::transport)?;
    // Never shut down from our side: whoever closes first is left with the socket in TIME_WAIT.
    let _connection = Task::spawn(async { drop(connection.without_shutdown().await) });
    match sender.send_request(request).await {
        Ok(response) => Ok(Reply {
            response,
            _connection,
        }),
        Err(error) if error.is_parse_too_large() && max_headers < MAX_HEADERS => {
            Err(ProbeError::TooManyResponseHeaders)
        }
        Err(error) if error.is_parse_too_large() => Err(ProbeError::client(error)),
        Err(error) => Err(ProbeError::transport(error)),
    }
}

async fn over_http_2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut request: Request<Empty<Bytes>>,
    host: HeaderValue,
) -> Result<Reply, ProbeError> {
    let uri = http::Uri::builder()
        .scheme("https")
        .authority(host.as_bytes())
        .path_and_query(request.uri().to_string());
    *request.uri_mut() = uri.build().map_err(ProbeError::client)?;
    request.headers_mut().remove(header::CONNECTION);
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let handshake = builder
        .max_header_list_size(MAX_HTTP_2_HEADER_BYTES)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(ProbeError::transport)?;
    let _connection = Task::spawn(async { drop(connection.await) });
    Ok(Reply {
        response: sender
            .send_request(request)
            .await
            .map_err(ProbeError::transport)?,
        _connection,
    })
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn an_answer_that_comes_before_the_request_counts() {
        let (client, mut server) = tokio::io::duplex(1024);
        server.write_all(b"HTTP/1.1 200 OK\n\n").await.unwrap();
        let reply = over_http_1(
            client,
            Request::new(Empty::new()),
            HeaderValue::from_static("pod"),
            MAX_HEADERS,
        )
        .await;
        assert_eq!(reply.unwrap().code(), 200);
    }

    #[test]
    fn a_hook_and_a_probe_each_send_kubelets_headers() {
        let sent = |sender| format!("{:?}", headers(&HTTPGetAction::default(), sender).unwrap());
        assert_eq!(
            sent(Sender::Probe),
            format!(
                r#"{{"user-agent": "kube-probe/{KUBERNETES}", "accept": "*/*", "connection": "close"}}"#
            )
        );
        assert_eq!(
            sent(Sender::Hook),
            format!(
                r#"{{"user-agent": "kube-lifecycle/{KUBERNETES}", "accept": "*/*", "accept-encoding": "gzip"}}"#
            )
        );
    }

    #[test]
    fn a_headers_value_need_not_be_ascii() {
        let action = serde_json::json!({"port": 1, "httpHeaders": [{"name": "X", "value": "é"}]});
        let sent = headers(&serde_json::from_value(action).unwrap(), Sender::Probe).unwrap();
        assert_eq!(sent["x"].as_bytes(), "é".as_bytes());
    }
}
