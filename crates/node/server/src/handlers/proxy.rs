//! Proxies a stream between a client and the runtime's streaming server. After the upgrade it only
//! copies bytes, so it serves both SPDY and WebSocket.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use plimsoll_serving::reply::{Request, Response};
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Why the runtime's streaming server can't be reached, or why a stream broke.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProxyError {
    #[error(transparent)]
    InvalidUrl(#[from] http::uri::InvalidUri),
    #[error(transparent)]
    InvalidHost(#[from] http::header::InvalidHeaderValue),
    #[error("its URL isn't plain http: turn off TLS streaming in the runtime")]
    NotPlainHttp,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error(transparent)]
    TimedOut(#[from] tokio::time::error::Elapsed),
}

/// Sends the request on to `url` and returns the response. If that is an upgrade, the stream is
/// then copied in the background.
pub(super) async fn forward(mut request: Request, url: &str) -> Result<Response, ProxyError> {
    let caller = hyper::upgrade::on(&mut request);
    let mut response = tokio::time::timeout(TIMEOUT, send(request, url)).await??;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let runtime = hyper::upgrade::on(&mut response);
        tokio::spawn(async {
            if let Err(error) = join(caller, runtime).await {
                tracing::debug!("a stream ended badly: {error}");
            }
        });
    }
    Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

async fn send(
    request: Request,
    url: &str,
) -> Result<http::Response<hyper::body::Incoming>, ProxyError> {
    // Some runtimes leave the scheme out.
    let url: Uri = if url.starts_with("//") {
        format!("http:{url}").parse()?
    } else {
        url.parse()?
    };
    let (Some("http"), Some(authority), Some(path)) =
        (url.scheme_str(), url.authority(), url.path_and_query())
    else {
        return Err(ProxyError::NotPlainHttp);
    };
    let port = authority.port_u16().unwrap_or(80);
    let stream = TcpStream::connect(format!("{}:{port}", authority.host())).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());

    let (mut head, _) = request.into_parts();
    head.uri = path.clone().into();
    head.headers.insert(HOST, authority.as_str().parse()?);
    for name in [AUTHORIZATION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    Ok(sender
        .send_request(http::Request::from_parts(head, Empty::<Bytes>::new()))
        .await?)
}

async fn join(caller: OnUpgrade, runtime: OnUpgrade) -> Result<(), ProxyError> {
    let mut caller = TokioIo::new(caller.await?);
    let mut runtime = TokioIo::new(runtime.await?);
    tokio::io::copy_bidirectional(&mut caller, &mut runtime).await?;
    Ok(())
}
