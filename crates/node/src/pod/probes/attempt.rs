//! One try of a probe.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ExecAction, GRPCAction, HTTPGetAction, Probe, TCPSocketAction};
use plimsoll_cri::{
    Channel, Code,
    health::{Question, Serving, health_client::HealthClient},
    v1::ExecSyncRequest,
};
use plimsoll_model::items;
use tokio::io::AsyncWriteExt;

use super::{Prober, http};
use crate::spec::expand_all;

const MAX_OUTPUT: usize = 10 << 10;

pub enum Answer {
    Passed,
    /// Passed, with a warning.
    Doubtful(String),
    Failed(String),
    /// It couldn't be tried, which says nothing about the container.
    Unknown(String),
}

pub async fn once(prober: &Prober, container: &Container, probe: &Probe, limit: Duration) -> Answer {
    let ip = &prober.ip;
    let over_network = async {
        match probe {
            Probe { http_get: Some(get), .. } => web(get, container, ip).await,
            Probe { tcp_socket: Some(socket), .. } => tcp(socket, container, ip).await,
            Probe { grpc: Some(call), .. } => grpc(call, ip).await,
            _ => Ok(Answer::Unknown("it has no handler".into())),
        }
    };
    match &probe.exec {
        Some(action) => exec(prober, container, action, limit).await,
        None => match tokio::time::timeout(limit, over_network).await {
            Ok(answer) => answer.unwrap_or_else(Answer::Failed),
            Err(_) => Answer::Failed(format!("context deadline exceeded: no answer within {}s", limit.as_secs())),
        },
    }
}

/// The runtime enforces the limit, by killing the process. We wait for that, so that processes can't pile up.
async fn exec(prober: &Prober, container: &Container, action: &ExecAction, limit: Duration) -> Answer {
    let env =
        items(&container.env).iter().map(|var| (var.name.clone(), var.value.clone().unwrap_or_default())).collect();
    let cmd = match expand_all(items(&action.command), &env) {
        Ok(cmd) => cmd,
        Err(cause) => return Answer::Failed(cause),
    };
    let shown = cmd.join(" ");
    let request = ExecSyncRequest { id: prober.id.clone(), cmd, timeout: limit.as_secs() as i64 };
    let (scope, began) = (&prober.scope, tokio::time::Instant::now());
    // A child that outlives the kill keeps the runtime from answering, so the call goes on past our own deadline.
    let call = async {
        let (turn, mut runtime) = (prober.in_flight.clone().lock_owned().await, scope.context.runtime.pods());
        let call = tokio::spawn(async move { (runtime.exec_sync(request).await, turn).0 });
        call.await.unwrap_or_else(|error| Err(plimsoll_cri::Status::cancelled(error.to_string())))
    };
    match scope.slow_call("ExecSync", limit, call).await {
        Ok(done) if done.exit_code == 0 => Answer::Passed,
        Ok(done) => {
            let output: Vec<_> = done.stdout.into_iter().chain(done.stderr).take(MAX_OUTPUT).collect();
            Answer::Failed(String::from_utf8_lossy(&output).into())
        }
        Err(error) if error.code == Code::DeadlineExceeded && began.elapsed() >= limit => {
            Answer::Failed(format!("command timed out: {shown:?} timed out after {}s", limit.as_secs()))
        }
        Err(error) => Answer::Unknown(error.message),
    }
}

async fn web(get: &HTTPGetAction, container: &Container, ip: &str) -> Result<Answer, String> {
    Ok(match http::get(get, container, ip, "kube-probe").await? {
        200..300 => Answer::Passed,
        code @ 300..400 => Answer::Doubtful(format!("Probe terminated redirects with statuscode: {code}")),
        code => Answer::Failed(format!("HTTP probe failed with statuscode: {code}")),
    })
}

async fn tcp(socket: &TCPSocketAction, container: &Container, ip: &str) -> Result<Answer, String> {
    let host = socket.host.as_deref().filter(|host| !host.is_empty()).unwrap_or(ip);
    // Saying goodbye first lets the server read a plain end rather than a reset.
    let _ = http::connect(host, http::port(&socket.port, container)?).await?.shutdown().await;
    Ok(Answer::Passed)
}

async fn grpc(call: &GRPCAction, ip: &str) -> Result<Answer, String> {
    let channel = Channel::over(http::connect(ip, call.port as u16).await?).await.map_err(|error| error.to_string())?;
    let question = Question { service: call.service.clone().unwrap_or_default() };
    let answer = HealthClient::new(channel).check(question).await.map_err(|status| match status.code() {
        Code::Unimplemented => "this server does not implement the grpc health protocol (grpc.health.v1.Health)".into(),
        code => format!("health rpc probe failed: {code:?}: {}", status.message()),
    })?;
    let state = match answer.into_inner().status() {
        Serving::Yes => return Ok(Answer::Passed),
        Serving::No => "NOT_SERVING",
        Serving::NoSuchService => "SERVICE_UNKNOWN",
        Serving::Unknown => "UNKNOWN",
    };
    Err(format!("service unhealthy (responded with {state:?})"))
}
