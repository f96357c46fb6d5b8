//! What `plimsoll sandbox` and the set-up script promise.

mod cluster;
mod ending;
mod refusals;
mod session;
mod setup;
mod traces;
mod versions;
mod way_out;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{Agent, DEADLINE, Value, json, plimsoll, pod};

/// The options that every sandbox started by hand here gets.
fn agent_options() -> &'static [&'static str] {
    if Agent::under_test() == Agent::Kubelet {
        &["--timeout=300", "--upstream=node"]
    } else {
        &["--timeout=300"]
    }
}

fn offline_sandbox(name: &str) -> Command {
    let mut command = plimsoll();
    command
        .args(["sandbox", "--offline", "--name", name])
        .args(agent_options());
    command
}

/// A pod that answers HTTP on port 8080 with its own name.
fn web_pod(name: &str) -> Value {
    pod(
        name,
        &format!("echo {name} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"),
    )
}

/// The Service `front`, for that pod.
fn node_port_service(pod: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "front"},
        "spec": {
            "type": "NodePort",
            "selector": {"app": pod},
            "ports": [{"port": 80, "targetPort": 8080}],
        },
    })
}

/// The body of `/`, if the address answers.
fn http_get(address: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(DEADLINE)).ok()?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply.split_once("\r\n\r\n")?.1.trim().to_owned())
}
