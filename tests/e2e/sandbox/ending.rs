//! However a sandbox ends, it leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{offline_sandbox, traces};
use crate::harness::validation::WriteChecker;
use crate::harness::*;

#[test]
fn a_sweep_crosses_no_mount() {
    let parent = tempfile::tempdir().unwrap();
    let precious = tempfile::tempdir().unwrap();
    let dead = parent.path().join("dead");
    std::fs::create_dir_all(dead.join("volumes/share")).unwrap();
    std::fs::write(dead.join("sandbox-cgroups"), "").unwrap();
    std::fs::write(precious.path().join("file"), "kept").unwrap();
    // The sweep comes before the image is found missing, so no cluster starts.
    let script =
        "mount --bind \"$1\" \"$2\"; exec \"$0\" sandbox --offline --image /no/such.tar -- true";
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(binary());
    command
        .arg(precious.path())
        .arg(dead.join("volumes/share"))
        .env("PLIMSOLL_SANDBOXES", parent.path());
    let said = command.run().failure();
    assert_eq!(
        std::fs::read_to_string(precious.path().join("file")).unwrap(),
        "kept"
    );
    assert!(
        said.contains("share stays, since something is mounted there"),
        "{said}"
    );
}

#[test]
fn kill_9_leaves_no_process_and_the_next_run_sweeps_up_even_if_interrupted() {
    let _slot = Slot::take();
    // This sandbox gets a parent folder of its own, so that no other test's sandbox sweeps it up.
    let parent = tempfile::tempdir().unwrap();
    let name = format!("killed-{}", std::process::id());
    let before = traces::host_state();
    let folder = parent.path().join(&name);
    let script = format!(
        "kubectl run victim --image={BUSYBOX} -- sleep 4242 >&2 &&
         kubectl wait --for=condition=Ready --timeout=120s pod/victim >&2 && echo ready && exec cat"
    );
    let mut command = offline_sandbox(&name);
    command
        .env("PLIMSOLL_SANDBOXES", parent.path())
        .args(["--quiet", "--", "sh", "-c", &script]);
    let mut first = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(first.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "ready"
    );
    eventually("the pod's program", || {
        traces::processes(&name)
            .contains(&"sleep\x004242\0".to_owned())
            .then_some(())
    });
    assert_eq!(traces::host_state(), before);
    let old_groups = traces::cgroups(&folder);

    // The input stays open, or the sandbox would end because its command had ended.
    let _input = first.stdin.take();
    first.kill().unwrap();
    first.wait().unwrap();
    eventually("every process to end", || {
        traces::processes(&name).is_empty().then_some(())
    });
    assert!(folder.exists());
    WriteChecker::new(folder.join("logs")).assert_none_refused();

    let mut command = offline_sandbox(&name);
    command
        .env("PLIMSOLL_SANDBOXES", parent.path())
        .args(["--", "cat"])
        .process_group(0);
    let mut second = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut progress = BufReader::new(second.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().ends_with(" etcd")));
    assert!(
        !old_groups.iter().any(|group| group.exists()),
        "{old_groups:?}"
    );
    let groups = traces::cgroups(&folder);

    kill_process_group(Pid::from_child(&second), Signal::INT).unwrap();
    let status = eventually("the sandbox to end", || second.try_wait().unwrap());
    assert_eq!(status.code(), Some(130), "{:?}", Vec::from_iter(progress));
    assert_eq!(traces::processes(&name), [""; 0]);
    assert!(!folder.exists() && !groups.iter().any(|group| group.exists()));
    assert_eq!(traces::host_state(), before);
}

#[test]
fn the_example_answers_and_a_signal_to_a_running_command_leaves_nothing() {
    let _slot = Slot::take();
    let name = format!("example-{}", std::process::id());
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/hello.sh");
    let logs = tempfile::tempdir().unwrap();
    let mut command = offline_sandbox(&name);
    command.arg("--logs").arg(logs.path());
    command
        .args([
            "--quiet",
            "--",
            example,
            "sh",
            "-c",
            "echo shell; exec sleep 600",
        ])
        .process_group(0);
    let mut sandbox = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(sandbox.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let shown: Vec<_> = lines.take_while(|line| line != "shell").collect();
    assert!(
        shown.iter().any(|line| line.contains("Hello from")),
        "{shown:?}"
    );

    kill_process_group(Pid::from_child(&sandbox), Signal::INT).unwrap();
    assert_eq!(
        eventually("the sandbox to end", || sandbox.try_wait().unwrap()).code(),
        Some(130)
    );
    assert_eq!(traces::processes(&name), [""; 0]);
    WriteChecker::new(logs.path().into()).assert_none_refused();
}
