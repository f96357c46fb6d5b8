//! A proxy between an agent and its runtime. It changes nothing, and records each call that asks
//! the runtime to do something for a pod.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use plimsoll_cri::Channel;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::calls::Call;
use crate::protobuf;
use crate::record::Records;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Serves `socket` on a thread of its own, for as long as the process lives.
pub fn start(socket: &Path, runtime: Channel, records: Arc<Records>) {
    let listener = UnixListener::bind(socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::UnixListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let (runtime, records) = (runtime.clone(), records.clone());
            let service =
                service_fn(move |request| forward(request, runtime.clone(), records.clone()));
            let mut server = http2::Builder::new(TokioExecutor::new());
            server.max_concurrent_streams(None);
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    };
    let mut threads = tokio::runtime::Builder::new_current_thread();
    std::thread::spawn(move || threads.enable_all().build().unwrap().block_on(serve));
}

async fn forward(
    request: Request<Incoming>,
    runtime: Channel,
    records: Arc<Records>,
) -> Result<Response<Body>, Error> {
    let name = request.uri().path().rsplit('/').next().unwrap_or_default();
    let Some(method) = protobuf::method(name).filter(|_| Call::is_recorded(name)) else {
        let response = runtime.oneshot(request.map(Body::new)).await?;
        return Ok(response.map(Body::new));
    };
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let call = Call::begin(
        records,
        method.name(),
        protobuf::decode(method.input(), &body),
    );
    let request = Request::from_parts(head, Body::new(Full::new(body)));
    let response = runtime.oneshot(request).await?;

    // An error comes as a head alone.
    if let Some(status) = Status::from_header_map(response.headers()) {
        if let Some(call) = call {
            call.fail(status.message());
        }
        return Ok(response.map(Body::new));
    }
    let (head, body) = response.into_parts();
    let body = body.collect().await?;
    let trailers = body.trailers().cloned().map(Ok);
    let body = body.to_bytes();
    if let Some(call) = call {
        call.succeed(&protobuf::decode(method.output(), &body));
    }
    let body = Full::new(body).with_trailers(std::future::ready(trailers));
    Ok(Response::from_parts(head, Body::new(body)))
}
