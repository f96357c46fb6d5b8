//! Helpers for the tests of pods.

mod cgroup;
mod host_dir;
mod registry;

use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};

use plimsoll_model::Quantity;

pub use self::cgroup::{Cgroup, MIB};
pub use self::host_dir::{HostDir, await_file};
pub use self::registry::{Daemon, PASSWORD, Registry, USER};
use crate::harness::*;

/// Serves `/tmp` over HTTP on port 8080, with the pod's host name as the index.
pub const SERVE: &str = "hostname >/tmp/index.html; httpd -p 8080 -h /tmp";

/// A command that writes a CGI program for that server, which runs `script`.
pub fn write_cgi(name: &str, script: &str) -> String {
    let file = format!("/tmp/cgi-bin/{name}");
    format!(r"mkdir -p /tmp/cgi-bin; printf '#!/bin/sh\n{script}; echo\n' >{file}; chmod +x {file}")
}

/// A script that runs `script`, and then waits to be stopped.
pub fn then_idle(script: &str) -> String {
    format!("{script}; {IDLE}")
}

/// Fields of a container that ask for resources. An empty string leaves that amount out.
pub fn resources(requests: [&str; 2], limits: [&str; 2]) -> Value {
    let amounts = |amounts: [&str; 2]| {
        let named = ["cpu", "memory"]
            .into_iter()
            .zip(amounts)
            .filter(|(_, amount)| !amount.is_empty());
        Value::from_iter(named)
    };
    json!({"resources": {"requests": amounts(requests), "limits": amounts(limits)}})
}

pub fn shell(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}})
}

/// A probe that fires each second, acts on one failure, and isn't failed by a busy machine.
pub fn probe(handler: Value) -> Value {
    json!({"periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 60}).with(handler)
}

/// A startup probe that doesn't give up.
pub fn patient_probe(handler: Value) -> Value {
    probe(handler).with(json!({"failureThreshold": 999}))
}

pub fn config_map(name: &str, data: Value) -> Value {
    object("ConfigMap", name).with(json!({"data": data}))
}

pub fn secret(name: &str, data: Value) -> Value {
    object("Secret", name).with(json!({"stringData": data}))
}

#[track_caller]
pub fn quantity(value: &Value) -> Quantity {
    value
        .text()
        .parse()
        .unwrap_or_else(|error| panic!("{value}: {error}"))
}

/// The whole seconds between two of the API's times.
#[track_caller]
pub fn seconds_between(from: &Value, to: &Value) -> i64 {
    let [from, to] = [from, to].map(|time| time.time().as_second());
    to - from
}

#[track_caller]
pub fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} isn't in:\n{text}");
}

#[track_caller]
pub fn assert_lines(text: &str, lines: &[&str]) {
    assert_eq!(text.lines().collect::<Vec<_>>(), lines);
}

/// An amount of memory that fits the shared node once but not twice. Only one test at a time may
/// request it, and that test's pods must have ended before it drops the guard.
pub fn most_of_the_memory() -> (String, MutexGuard<'static, ()>) {
    static LOCK: Mutex<()> = Mutex::new(());
    let allocatable =
        quantity(&Sandbox::shared().node()["status"]["allocatable"]["memory"]).value();
    (
        format!("{}Mi", allocatable * 6 / 10 / (1 << 20)),
        LOCK.lock().unwrap_or_else(PoisonError::into_inner),
    )
}

/// The ID of the pod's sandbox in the runtime.
#[track_caller]
pub fn sandbox_id(ns: &Namespace, pod: &Value) -> String {
    cri_record(ns, pod.container_id("main"))["SandboxID"]
        .text()
        .to_owned()
}

/// containerd's record of a container or a pod's sandbox. Its `Config` is what the agent sent over
/// CRI.
#[track_caller]
pub fn cri_record(ns: &Namespace, id: &str) -> Value {
    let info = ns.sandbox.runtime_info(id);
    let extensions = info["Extensions"].as_object().unwrap();
    let (_, stored) = extensions
        .iter()
        .find(|(name, _)| name.ends_with(".metadata"))
        .unwrap();
    let record: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(stored["value"].text()).unwrap()).unwrap();
    record["Metadata"].clone()
}
