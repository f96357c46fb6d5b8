//! `/exec`, `/attach` and `/portForward`. Each asks the runtime for the URL that serves the stream.

use plimsoll_cri::v1::{AttachRequest, ExecRequest, PortForwardRequest};
use plimsoll_serving::reply::HttpError;

use super::{Parameters, Server, pods};
use crate::route::PodName;

pub(super) async fn exec(
    server: &Server,
    pod: &PodName,
    name: &str,
    query: &Parameters,
) -> Result<String, HttpError> {
    let StreamOptions {
        stdin,
        stdout,
        stderr,
        tty,
    } = StreamOptions::parse(query)?;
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
    stream_url(server, server.runtime.exec(request)).await
}

pub(super) async fn attach(
    server: &Server,
    pod: &PodName,
    name: &str,
    query: &Parameters,
) -> Result<String, HttpError> {
    let StreamOptions {
        stdin,
        stdout,
        stderr,
        ..
    } = StreamOptions::parse(query)?;
    // Whether there is a terminal was settled when the container was created, whatever the client
    // asks.
    let tty = pods::has_tty(&pods::find(server, pod)?.borrow().pod, name);
    let request = AttachRequest {
        id: running(server, pod, name)?,
        tty,
        stdin,
        stdout,
        stderr,
    };
    stream_url(server, server.runtime.attach(request)).await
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
    let request = PortForwardRequest {
        pod_sandbox_id,
        port,
    };
    stream_url(server, server.runtime.port_forward(request)).await
}

async fn stream_url(
    server: &Server,
    call: impl Future<Output = Result<String, plimsoll_cri::Error>>,
) -> Result<String, HttpError> {
    let url = server.with_runtime_timeout(call).await?;
    url.map_err(|error| HttpError::failed(error.to_string()))
}

fn running(server: &Server, pod: &PodName, name: &str) -> Result<String, HttpError> {
    let status = pods::find(server, pod)?.borrow().status.clone();
    let id = pods::running_id(&status, name).map(Into::into);
    id.ok_or_else(|| HttpError::failed(format!("container not found ({name:?})")))
}

/// The standard streams that a client asks for.
#[derive(Debug, PartialEq)]
struct StreamOptions {
    stdin: bool,
    stdout: bool,
    stderr: bool,
    tty: bool,
}

impl StreamOptions {
    fn parse(query: &Parameters) -> Result<Self, HttpError> {
        let stdin = query.flag("input");
        let stdout = query.flag("output");
        let tty = query.flag("tty");
        // A terminal merges stderr into stdout.
        let stderr = query.flag("error") && !tty;
        if !(stdin || stdout || stderr) {
            return Err(HttpError::bad_request(
                "you must specify at least 1 of stdin, stdout, stderr",
            ));
        }
        Ok(Self {
            stdin,
            stdout,
            stderr,
            tty,
        })
    }
}

/// Reads the ports that a WebSocket client names in the query. An SPDY client names them later, one
/// for each stream.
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
        let options = StreamOptions::parse(&Parameters::parse("output=1&error=1&tty=1")).unwrap();
        assert_eq!(
            options,
            StreamOptions {
                stdin: false,
                stdout: true,
                stderr: false,
                tty: true
            }
        );
        assert!(StreamOptions::parse(&Parameters::parse("error=1&tty=1")).is_err());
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
