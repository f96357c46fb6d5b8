//! Makes one attempt of a probe, with any of its four handlers.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Container, ExecAction, GRPCAction, HTTPGetAction, Probe, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use plimsoll_cri::{
    Channel, Code, RuntimeClient,
    health::{HealthCheckRequest, ServingStatus, health_client::HealthClient},
};
use plimsoll_model::items;
use plimsoll_node_pod::after;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use tonic::metadata::MetadataValue;

use super::{dial, error::ProbeError, http};
use crate::spec::expand_all;

const MAX_OUTPUT_BYTES: usize = 10 << 10;
/// hyper sets up its room for headers anew for every response, so room for the most would double
/// the cost of each probe. A response with more than these is asked for again.
const USUAL_HEADERS: usize = 100;

/// The outcome of one attempt, with the text for its event.
#[derive(Debug, PartialEq)]
pub enum ProbeOutcome {
    Success,
    /// It counts as a success.
    Warning(String),
    Failure(String),
    /// The attempt couldn't be made, which says nothing about the container.
    Unknown(String),
}

impl ProbeOutcome {
    /// Whether the container passed, or `None` if that is unknown.
    pub fn passed(&self) -> Option<bool> {
        match self {
            Self::Success | Self::Warning(_) => Some(true),
            Self::Failure(_) => Some(false),
            Self::Unknown(_) => None,
        }
    }
}

impl From<ProbeError> for ProbeOutcome {
    fn from(error: ProbeError) -> Self {
        if error.is_inconclusive() {
            Self::Unknown(error.to_string())
        } else {
            Self::Failure(error.to_string())
        }
    }
}

/// The runtime enforces `limit`, by killing the process. This waits for that, so that processes
/// can't pile up. A child that outlives the kill keeps the runtime from answering, and the call
/// then fails after `runtimeRequestTimeout` more.
pub async fn exec(
    runtime: &RuntimeClient,
    id: &str,
    container: &Container,
    action: &ExecAction,
    limit: Duration,
) -> ProbeOutcome {
    let env = items(&container.env)
        .iter()
        .map(|var| (var.name.clone(), var.value.clone().unwrap_or_default()))
        .collect();
    let command = match expand_all(items(&action.command), &env) {
        Ok(command) => command,
        Err(error) => return ProbeOutcome::Unknown(error.to_string()),
    };
    let mut shown = command.join(" ");
    shown.truncate(shown.floor_char_boundary(MAX_OUTPUT_BYTES));

    let began = Instant::now();
    match runtime.exec_sync(id, command, Some(limit)).await {
        Ok(done) if done.exit_code == 0 => ProbeOutcome::Success,
        Ok(done) => {
            let output = done.stdout.into_iter().chain(done.stderr);
            let output: Vec<_> = output.take(MAX_OUTPUT_BYTES).collect();
            ProbeOutcome::Failure(String::from_utf8_lossy(&output).into())
        }
        Err(error) if error.code() == Code::DeadlineExceeded && began.elapsed() >= limit => {
            let limit = limit.as_secs();
            ProbeOutcome::Failure(format!(
                "command timed out: {shown:?} timed out after {limit}s"
            ))
        }
        Err(error) => ProbeOutcome::Unknown(error.with_code()),
    }
}

/// Tries the probe's `httpGet`, `tcpSocket` or `grpc` handler.
pub async fn over_network(
    probe: &Probe,
    container: &Container,
    ip: &str,
    limit: Duration,
) -> ProbeOutcome {
    let timed_out = Err(ProbeError::Timeout(limit));
    let result = if let Some(get) = &probe.http_get {
        match http_get(get, container, ip, limit, USUAL_HEADERS).await {
            Err(ProbeError::TooManyResponseHeaders) => {
                http_get(get, container, ip, limit, http::MAX_HEADERS).await
            }
            result => result,
        }
    } else if let Some(socket) = &probe.tcp_socket {
        timeout(limit, tcp(socket, container, ip))
            .await
            .unwrap_or(timed_out)
    } else if let Some(call) = &probe.grpc {
        grpc(call, container, ip, limit).await
    } else {
        Err(ProbeError::NoHandler)
    };
    result.unwrap_or_else(ProbeOutcome::from)
}

async fn http_get(
    get: &HTTPGetAction,
    container: &Container,
    ip: &str,
    limit: Duration,
    max_headers: usize,
) -> Result<ProbeOutcome, ProbeError> {
    let deadline = after(Instant::now(), limit);
    let mut reply = timeout_at(
        deadline,
        http::get(get, container, ip, http::Sender::Probe, max_headers),
    )
    .await
    .map_err(|_| ProbeError::Timeout(limit))??;
    // As under kubelet, a response whose body breaks off or stalls counts neither way.
    timeout_at(deadline, reply.drain())
        .await
        .map_err(|elapsed| ProbeError::UnreadableBody(elapsed.into()))?
        .map_err(|error| ProbeError::UnreadableBody(error.into()))?;
    Ok(match reply.code() {
        200..300 => ProbeOutcome::Success,
        code @ 300..400 => ProbeOutcome::Warning(format!(
            "Probe terminated redirects with statuscode: {code}"
        )),
        code => ProbeOutcome::Failure(format!("HTTP probe failed with statuscode: {code}")),
    })
}

async fn tcp(
    socket: &TCPSocketAction,
    container: &Container,
    ip: &str,
) -> Result<ProbeOutcome, ProbeError> {
    let host = dial::host(&socket.host, ip)?;
    let port = dial::port(&socket.port, container)?;
    // Shutting down first lets the server read a plain end of the stream rather than a reset.
    let _ = dial::connect(host, port).await?.shutdown().await;
    Ok(ProbeOutcome::Success)
}

async fn grpc(
    call: &GRPCAction,
    container: &Container,
    ip: &str,
    limit: Duration,
) -> Result<ProbeOutcome, ProbeError> {
    let host = dial::host(&None, ip)?;
    let port = dial::port(&IntOrString::Int(call.port), container)?;
    let deadline = after(Instant::now(), limit);
    let stream = timeout_at(deadline, dial::keep_connecting(host, port)).await;
    let stream = stream.map_err(|_| ProbeError::GrpcConnect {
        address: format!("{host}:{port}"),
        limit,
    })??;
    let checked = timeout_at(deadline, check_health(call, stream)).await;
    checked.unwrap_or(Err(ProbeError::Timeout(limit)))
}

async fn check_health(call: &GRPCAction, stream: TcpStream) -> Result<ProbeOutcome, ProbeError> {
    let channel = Channel::over(stream).await.map_err(ProbeError::transport)?;
    let mut request = tonic::Request::new(HealthCheckRequest {
        service: call.service.clone().unwrap_or_default(),
    });
    let agent = MetadataValue::from_static(http::Sender::Probe.user_agent());
    request.metadata_mut().insert("user-agent", agent);
    let response =
        HealthClient::new(channel)
            .check(request)
            .await
            .map_err(|status| match status.code() {
                Code::Unimplemented => ProbeError::NoGrpcHealthService,
                code => ProbeError::GrpcStatus {
                    code,
                    message: status.message().to_owned(),
                },
            })?;
    Ok(match response.into_inner().status() {
        ServingStatus::Serving => ProbeOutcome::Success,
        other => ProbeOutcome::Failure(format!(
            "service unhealthy (responded with {:?})",
            other.as_str_name()
        )),
    })
}
