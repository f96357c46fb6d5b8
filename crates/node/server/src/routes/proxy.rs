//! Joins a caller to the runtime's streaming server. After the upgrade we only copy bytes, be they
//! SPDY or WebSocket.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::reply::{Request, Response};

type Cause = Box<dyn std::error::Error + Send + Sync>;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn forward(mut request: Request, url: &str) -> Result<Response, Cause> {
    let caller = hyper::upgrade::on(&mut request);
    let mut response = tokio::time::timeout(TIMEOUT, ask(request, url)).await??;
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

async fn ask(request: Request, url: &str) -> Result<http::Response<hyper::body::Incoming>, Cause> {
    // Some runtimes leave the scheme out.
    let url: Uri = if url.starts_with("//") {
        format!("http:{url}").parse()?
    } else {
        url.parse()?
    };
    let (Some("http"), Some(authority), Some(path)) =
        (url.scheme_str(), url.authority(), url.path_and_query())
    else {
        return Err("its URL isn't plain http: turn off TLS streaming in the runtime".into());
    };
    let stream = TcpStream::connect(format!(
        "{}:{}",
        authority.host(),
        authority.port_u16().unwrap_or(80)
    ))
    .await?;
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

async fn join(caller: OnUpgrade, runtime: OnUpgrade) -> Result<(), Cause> {
    let (mut caller, mut runtime) = (TokioIo::new(caller.await?), TokioIo::new(runtime.await?));
    tokio::io::copy_bidirectional(&mut caller, &mut runtime).await?;
    Ok(())
}
