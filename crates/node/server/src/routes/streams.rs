//! `/exec`, `/attach` and `/portForward`: asks the runtime for the URL that serves the stream.

use http::StatusCode;
use plimsoll_cri::v1::{AttachRequest, ExecRequest, PortForwardRequest};

use super::{Parameters, pods};
use crate::Server;
use crate::reply::HttpError;
use crate::route::PodName;

pub(super) async fn exec(
    server: &Server,
    pod: &PodName,
    name: &str,
    query: &Parameters,
) -> Result<String, HttpError> {
    let Channels {
        stdin,
        stdout,
        stderr,
        tty,
    } = Channels::parse(query)?;
    let cmd: Vec<_> = query.all("command").map(Into::into).collect();
    if cmd.is_empty() {
        return Err(HttpError::bad_request("you must specify a command"));
    }
    let request = ExecRequest {
        id: running(server, pod, name)?,
        cmd,
        tty,
        stdin,
        stdout,
        stderr,
    };
    let reply = in_time(server, server.runtime.exec(request)).await?;
    reply.map_err(|error| HttpError::failed(error.to_string()))
}

pub(super) async fn attach(
    server: &Server,
    pod: &PodName,
    name: &str,
    query: &Parameters,
) -> Result<String, HttpError> {
    let Channels {
        stdin,
        stdout,
        stderr,
        ..
    } = Channels::parse(query)?;
    // Whether there is a terminal was settled when the container was made, whatever the caller
    // believes.
    let tty = pods::find(server, pod)?
        .borrow()
        .pod
        .spec
        .as_ref()
        .is_some_and(|spec| {
            let mut lasting = spec
                .containers
                .iter()
                .chain(spec.init_containers.iter().flatten());
            lasting.any(|container| container.name == name && container.tty == Some(true))
                || spec
                    .ephemeral_containers
                    .iter()
                    .flatten()
                    .any(|debug| debug.name == name && debug.tty == Some(true))
        });
    let request = AttachRequest {
        id: running(server, pod, name)?,
        tty,
        stdin,
        stdout,
        stderr,
    };
    let reply = in_time(server, server.runtime.attach(request)).await?;
    reply.map_err(|error| HttpError::failed(error.to_string()))
}

pub(super) async fn port_forward(
    server: &Server,
    pod: &PodName,
    query: &Parameters,
) -> Result<String, HttpError> {
    let port = ports(query)?;
    let sandbox = pods::find(server, pod)?.borrow().sandbox_id.clone();
    let pod_sandbox_id =
        sandbox.ok_or_else(|| HttpError::failed(format!("pod {:?} isn't running", pod.name)))?;
    let reply = in_time(
        server,
        server.runtime.port_forward(PortForwardRequest {
            pod_sandbox_id,
            port,
        }),
    )
    .await?;
    reply.map_err(|error| HttpError::failed(error.to_string()))
}

pub(super) async fn in_time<T>(
    server: &Server,
    call: impl Future<Output = T>,
) -> Result<T, HttpError> {
    let limit = server.settings.runtime_request_timeout;
    let late = |_| {
        HttpError(
            StatusCode::GATEWAY_TIMEOUT,
            format!("the runtime gave no answer in {limit:?}"),
        )
    };
    tokio::time::timeout(limit, call).await.map_err(late)
}

fn running(server: &Server, pod: &PodName, name: &str) -> Result<String, HttpError> {
    let status = pods::find(server, pod)?.borrow().status.clone();
    let id = pods::running_id(&status, name).map(Into::into);
    id.ok_or_else(|| HttpError::failed(format!("container not found ({name:?})")))
}

#[derive(Debug, PartialEq)]
struct Channels {
    stdin: bool,
    stdout: bool,
    stderr: bool,
    tty: bool,
}

impl Channels {
    fn parse(query: &Parameters) -> Result<Self, HttpError> {
        let (stdin, stdout, tty) = (query.flag("input"), query.flag("output"), query.flag("tty"));
        // A terminal has one output.
        let stderr = query.flag("error") && !tty;
        match stdin || stdout || stderr {
            true => Ok(Self {
                stdin,
                stdout,
                stderr,
                tty,
            }),
            false => Err(HttpError::bad_request(
                "you must specify at least 1 of stdin, stdout, stderr",
            )),
        }
    }
}

/// A WebSocket client names its ports here. An SPDY client names them later, stream by stream.
fn ports(query: &Parameters) -> Result<Vec<i32>, HttpError> {
    let parse = |text: &str| match text.parse::<u16>() {
        Ok(port @ 1..) => Ok(port.into()),
        _ => Err(HttpError::bad_request(format!(
            "port {text:?} isn't a number from 1 to 65535"
        ))),
    };
    query
        .all("port")
        .flat_map(|list| list.split(','))
        .map(parse)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_has_no_separate_errors() {
        let channels = Channels::parse(&Parameters::parse("output=1&error=1&tty=1")).unwrap();
        assert_eq!(
            channels,
            Channels {
                stdin: false,
                stdout: true,
                stderr: false,
                tty: true
            }
        );
        assert!(Channels::parse(&Parameters::parse("error=1&tty=1")).is_err());
    }

    #[test]
    fn ports_come_in_lists_and_repeats() {
        assert_eq!(
            ports(&Parameters::parse("port=80%2C443&port=8080")).unwrap(),
            [80, 443, 8080]
        );
        for bad in ["port=0", "port=65536", "port=", "port=http"] {
            assert!(ports(&Parameters::parse(bad)).is_err(), "{bad}");
        }
    }
}
