//! The cluster's keys: who can get them, and replacing them. node0 and node1 are control planes,
//! and node2 a worker.

pub mod encryption;
pub mod forgery;
pub mod recovery;
pub mod service_accounts;

use super::machine::{DATA, Machine};
use crate::harness::*;

/// A kubectl command on a node, with no credentials but those in `args`.
fn kubectl_to(machine: &Machine, server: &str, args: &[&str]) -> std::process::Command {
    let mut command =
        machine.command(&["kubectl", "--kubeconfig=/dev/null", "--request-timeout=20s"]);
    command.args([
        format!("--server=https://{server}"),
        format!("--certificate-authority={DATA}/pki/ca.crt"),
    ]);
    command.args(args);
    command
}

/// Runs kubectl with a client certificate, whose file has the key too.
pub fn kubectl_as(machine: &Machine, server: &str, certificate: &str, args: &[&str]) -> Outcome {
    kubectl_to(
        machine,
        server,
        &[
            "--client-certificate",
            certificate,
            "--client-key",
            certificate,
        ],
    )
    .args(args)
    .run()
}

/// Runs kubectl as the administrator, against this machine's own API server.
fn kubectl_here(machine: &Machine, args: &[&str]) -> Outcome {
    kubectl_as(
        machine,
        "127.0.0.1:6443",
        &format!("{DATA}/pki/admin.pem"),
        args,
    )
}

pub fn etcdctl(machine: &Machine, args: &str) -> String {
    let identity = format!("{DATA}/pki/apiserver-etcd-client.pem");
    let tls = format!("--cacert={DATA}/pki/etcd-ca.crt --cert={identity} --key={identity}");
    machine.sh(&format!(
        "ETCDCTL_API=3 etcdctl --endpoints=https://127.0.0.1:2379 --command-timeout=60s {tls} \
         {args}"
    ))
}

/// What `plimsoll status` says of the keys. It is null while the node or its etcd member is down.
fn key_status(machine: &Machine) -> Value {
    serde_json::from_str::<Value>(&machine.plimsoll("status -o json").stdout).unwrap_or_default()
        ["keys"]
        .take()
}
