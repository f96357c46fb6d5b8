//! Sandboxes that can't start say why. None of these gets as far as an API server.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::offline_sandbox;
use crate::harness::*;

#[test]
fn it_needs_root() {
    // The binary is run by its file descriptor, because the folders above it may be closed to other
    // users.
    let mut command = Command::new("/proc/self/fd/1");
    command.stdout(fs::File::open(binary()).unwrap());
    let output = command
        .args(["sandbox", "--offline"])
        .uid(65534)
        .gid(65534)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("needs root"),
        "{output:?}"
    );
}

#[test]
fn bad_input_is_named_and_leaves_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (option, words) in [
        (
            "--image=/no/such.tar",
            "cannot read the image archive /no/such.tar",
        ),
        ("--node-config=/dev/zero", "larger than the limit"),
        (
            "--node-config=/no/such.yaml",
            "cannot read the node configuration /no/such.yaml",
        ),
        (
            "--logs=/dev/null/logs",
            "cannot use /dev/null/logs for logs",
        ),
        (
            &format!("--publish={port}:80"),
            &format!("cannot listen on 127.0.0.1:{port}"),
        ),
        ("--publish=http", "expected PORT or HOST_PORT:PORT"),
        ("--control-planes=2", "can't be more than --nodes"),
        ("--cert-lifetime=59s", "isn't from 60s"),
        (
            "--upstream=etcd",
            "possible values: node, scheduler, controllers",
        ),
    ] {
        let error = offline_sandbox("refused")
            .env("PLIMSOLL_SANDBOXES", parent.path())
            .arg(option)
            .run()
            .failure();
        assert!(error.contains(words), "{option}: {error}");
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0, "{option}");
    }
    let error = plimsoll()
        .args(["sandbox", "stop", "no-such-sandbox"])
        .run()
        .failure();
    assert!(
        error.contains("no sandbox named no-such-sandbox"),
        "{error}"
    );
}

#[test]
fn a_part_that_fails_shows_its_own_error() {
    // kubectl stands in for the API server, and refuses its flags.
    let tools = tempfile::tempdir().unwrap();
    let kubectl = fs::canonicalize(Sandbox::shared().folder.join("bin/kubectl")).unwrap();
    symlink(&kubectl, tools.path().join("kube-apiserver")).unwrap();
    let path = format!(
        "{}:{}",
        kubectl.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = offline_sandbox(&format!("failing-{}", std::process::id()));
    let outcome = command
        .env("PLIMSOLL_TOOLS", tools.path())
        .env("PATH", path)
        .args(["--", "echo", "ran"])
        .run();
    assert_eq!(
        (outcome.status.code(), outcome.stdout.as_str()),
        (Some(125), ""),
        "{outcome:?}"
    );
    assert!(
        outcome
            .stderr
            .contains("apiserver failed to start (exit status: 1)"),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.contains("unknown flag: --advertise-address"),
        "{outcome:?}"
    );
}
