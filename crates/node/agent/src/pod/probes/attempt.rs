//! One try of a probe.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Container, ExecAction, GRPCAction, HTTPGetAction, Probe, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use plimsoll_cri::{
    Channel, Code,
    health::{Question, Serving, health_client::HealthClient},
};
use plimsoll_model::items;
use plimsoll_node_pod::after;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, timeout, timeout_at},
};

use super::{ProbeError, Prober, dial, http};
use crate::spec::expand_all;

const MAX_OUTPUT: usize = 10 << 10;
/// How often in a row a probe is tried while it errs.
const TRIES: usize = 3;
/// hyper sets up its room for headers anew for every answer, so room for the most would double the
/// cost of each probe.
const USUAL_HEADERS: usize = 100;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Passed,
    /// Passed, with a warning.
    Doubtful(String),
    Failed(String),
    /// It couldn't be carried out, which says nothing about the container.
    Unknown(String),
}

impl From<ProbeError> for Answer {
    fn from(fault: ProbeError) -> Self {
        if fault.is_inconclusive() {
            Self::Unknown(fault.to_string())
        } else {
            Self::Failed(fault.to_string())
        }
    }
}

pub async fn ask(prober: &Prober, container: &Container, probe: &Probe, limit: Duration) -> Answer {
    let once = || async {
        match &probe.exec {
            Some(action) => exec(prober, container, action, limit).await,
            None => over_network(probe, container, &prober.ip, limit).await,
        }
    };
    for _ in 1..TRIES {
        match once().await {
            Answer::Unknown(_) => {}
            answer => return answer,
        }
    }
    once().await
}

pub(super) async fn over_network(
    probe: &Probe,
    container: &Container,
    ip: &str,
    limit: Duration,
) -> Answer {
    let answer = match probe {
        Probe {
            http_get: Some(get),
            ..
        } => Some(match web(get, container, ip, limit, USUAL_HEADERS).await {
            Err(ProbeError::TooManyResponseHeaders) => {
                web(get, container, ip, limit, http::MAX_HEADERS).await
            }
            answer => answer,
        }),
        Probe {
            tcp_socket: Some(socket),
            ..
        } => timeout(limit, tcp(socket, container, ip)).await.ok(),
        Probe {
            grpc: Some(call), ..
        } => timeout(limit, grpc(call, container, ip, limit)).await.ok(),
        _ => Some(Err(ProbeError::NoHandler)),
    };
    answer
        .unwrap_or(Err(ProbeError::Timeout(limit)))
        .unwrap_or_else(Answer::from)
}

/// The runtime enforces the limit, by killing the process. We wait for that, so that processes
/// can't pile up. A child that outlives the kill keeps the runtime from answering, and then we hang
/// up after `runtimeRequestTimeout` more.
async fn exec(
    prober: &Prober,
    container: &Container,
    action: &ExecAction,
    limit: Duration,
) -> Answer {
    let env = items(&container.env)
        .iter()
        .map(|var| (var.name.clone(), var.value.clone().unwrap_or_default()))
        .collect();
    let cmd = match expand_all(items(&action.command), &env) {
        Ok(cmd) => cmd,
        Err(cause) => return Answer::Unknown(cause.to_string()),
    };
    let mut shown = cmd.join(" ");
    shown.truncate(shown.floor_char_boundary(MAX_OUTPUT));

    let (scope, began) = (&prober.scope, Instant::now());
    match scope
        .runtime()
        .exec_sync(&prober.id, cmd, Some(limit))
        .await
    {
        Ok(done) if done.exit_code == 0 => Answer::Passed,
        Ok(done) => {
            let output: Vec<_> = done
                .stdout
                .into_iter()
                .chain(done.stderr)
                .take(MAX_OUTPUT)
                .collect();
            Answer::Failed(String::from_utf8_lossy(&output).into())
        }
        Err(error) if error.code() == Code::DeadlineExceeded && began.elapsed() >= limit => {
            Answer::Failed(format!(
                "command timed out: {shown:?} timed out after {}s",
                limit.as_secs()
            ))
        }
        Err(error) => Answer::Unknown(error.to_string()),
    }
}

async fn web(
    get: &HTTPGetAction,
    container: &Container,
    ip: &str,
    limit: Duration,
    room: usize,
) -> Result<Answer, ProbeError> {
    let deadline = after(Instant::now(), limit);
    let mut reply = timeout_at(deadline, http::get(get, container, ip, "kube-probe", room))
        .await
        .map_err(|_| ProbeError::Timeout(limit))??;
    // As under kubelet, an answer whose body breaks off or stalls counts neither way.

    timeout_at(deadline, reply.drain())
        .await
        .map_err(|late| ProbeError::UnreadableBody(late.into()))?
        .map_err(|error| ProbeError::UnreadableBody(error.into()))?;
    Ok(match reply.code() {
        200..300 => Answer::Passed,
        code @ 300..400 => Answer::Doubtful(format!(
            "Probe terminated redirects with statuscode: {code}"
        )),
        code => Answer::Failed(format!("HTTP probe failed with statuscode: {code}")),
    })
}

async fn tcp(
    socket: &TCPSocketAction,
    container: &Container,
    ip: &str,
) -> Result<Answer, ProbeError> {
    let (host, port) = (
        dial::host(&socket.host, ip)?,
        dial::port(&socket.port, container)?,
    );
    // Saying goodbye first lets the server read a plain end rather than a reset.
    let _ = dial::connect(host, port).await?.shutdown().await;
    Ok(Answer::Passed)
}

async fn grpc(
    call: &GRPCAction,
    container: &Container,
    ip: &str,
    limit: Duration,
) -> Result<Answer, ProbeError> {
    let (host, port) = (
        dial::host(&None, ip)?,
        dial::port(&IntOrString::Int(call.port), container)?,
    );
    let channel = Channel::over(dial::connect_within(limit, host, port).await?)
        .await
        .map_err(ProbeError::transport)?;
    let mut question = tonic::Request::new(Question {
        service: call.service.clone().unwrap_or_default(),
    });
    question.metadata_mut().insert(
        "user-agent",
        tonic::metadata::MetadataValue::from_static("kube-probe/1.34"),
    );
    let answer = HealthClient::new(channel)
        .check(question)
        .await
        .map_err(|status| match status.code() {
            Code::Unimplemented => ProbeError::NoGrpcHealthService,
            code => ProbeError::GrpcStatus {
                code,
                message: status.message().to_owned(),
            },
        })?;
    let state = match answer.into_inner().status() {
        Serving::Yes => return Ok(Answer::Passed),
        Serving::No => "NOT_SERVING",
        Serving::NoSuchService => "SERVICE_UNKNOWN",
        Serving::Unknown => "UNKNOWN",
    };
    Ok(Answer::Failed(format!(
        "service unhealthy (responded with {state:?})"
    )))
}
