//! `kubectl logs`.

use jiff::Timestamp;

use crate::harness::*;

#[test]
fn a_log_is_cut_by_lines_bytes_and_time() {
    let ns = Namespace::shared();
    // The runtime splits the long line into several records.
    let script = "printf '%040000d\\n' 7; echo old; until [ -e /tmp/go ]; do sleep 0.1; done; \
                  echo new; echo last";
    ns.run(pod("talker", &format!("{script}; {IDLE}")));
    let logs = |flags: &[&str]| ns.kubectl(&[&["logs", "talker"], flags].concat());
    // The runtime stamps a line when it reads it, so only this puts the two halves in different
    // seconds.
    eventually("the first half", || {
        logs(&[]).ends_with("old").then_some(())
    });
    ns.exec("talker", "sleep 1; touch /tmp/go");
    let whole = eventually("the last line", || {
        Some(logs(&[])).filter(|log| log.ends_with("last"))
    });
    assert_eq!(whole, format!("{:040000}\nold\nnew\nlast", 7));
    assert_eq!(logs(&["--tail=2"]), "new\nlast");
    assert_eq!(logs(&["--tail=3", "--limit-bytes=6"]), "old\nne");
    assert_eq!(logs(&["--since=1h"]), whole);

    let stamped = logs(&["--timestamps"]);
    let (stamps, lines): (Vec<_>, Vec<_>) = stamped
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .unzip();
    assert_eq!(lines.join("\n"), whole);
    // The API takes whole seconds.
    let new = Timestamp::from_second(stamps[2].parse::<Timestamp>().unwrap().as_second()).unwrap();
    assert_eq!(logs(&[&format!("--since-time={new}")]), "new\nlast");
    eventually("the lines to age", || {
        logs(&["--since=1s"]).is_empty().then_some(())
    });
}

#[test]
fn a_follower_sees_lines_as_they_come_and_ends_with_the_container() {
    let ns = Namespace::shared();
    ns.run(one_shot(
        "talker",
        "mkfifo /tmp/in; echo first; cat /tmp/in >&2; cat /tmp/in; printf unfinished",
    ));
    let mut follower = Background::start(ns.kubectl_command().args(["logs", "-f", "talker"]));
    assert_eq!(follower.line().unwrap(), "first");
    ns.exec("talker", "echo second >/tmp/in");
    assert_eq!(follower.line().unwrap(), "second");
    // The container's end may kill this shell before it reports.
    ns.try_exec("talker", "echo third >/tmp/in");
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| follower.line())),
        ["third", "unfinished"]
    );
}

#[test]
fn previous_is_the_run_before() {
    let ns = Namespace::shared();
    let script =
        format!("if mkdir /state/ran 2>/dev/null; then echo one; exit 1; fi; echo two; {IDLE}");
    ns.create([pod("again", &script).volume("state", json!({"emptyDir": {}}))]);
    ns.wait("again", "the second run", |pod| {
        pod.restarts("main") == 1 && pod.is_running("main")
    });
    assert_eq!(ns.kubectl(&["logs", "again", "--previous"]), "one");
    eventually("the second run's line", || {
        (ns.logs("again") == "two").then_some(())
    });
}

#[test]
fn an_init_container_has_a_log_while_the_next_waits() {
    let ns = Namespace::shared();
    ns.create([idle_pod("slow")
        .spec(json!({"initContainers": [container("setup", &format!("echo busy; {IDLE}"))]}))]);
    ns.wait("slow", "the init container", |pod| pod.is_running("setup"));
    eventually("its line", || {
        (ns.kubectl(&["logs", "slow", "-c", "setup"]) == "busy").then_some(())
    });
    let refusal = |flags: &[&str]| {
        ns.kubectl_command()
            .args(["logs", "slow"])
            .args(flags)
            .run()
            .failure()
    };
    let waiting = refusal(&["-c", "main"]);
    assert!(
        waiting.contains(r#"container "main" in pod "slow" is waiting to start: PodInitializing"#),
        "{waiting}"
    );
    let none = refusal(&["-c", "setup", "--previous"]);
    assert!(
        none.contains(r#"previous terminated container "setup" in pod "slow" not found"#),
        "{none}"
    );
}

/// Web consoles read logs this way. curl prints the frames as they come.
#[test]
fn a_log_is_whole_over_a_websocket() {
    let ns = Namespace::shared();
    ns.output_of(one_shot("talker", "echo last words"));
    ns.kubectl(&[
        "create",
        "rolebinding",
        "reader",
        "--clusterrole=view",
        &format!("--serviceaccount={}:default", ns.name),
    ]);
    eventually("the right", || {
        ns.kubectl_command()
            .args([
                "logs",
                "talker",
                &format!("--as=system:serviceaccount:{}:default", ns.name),
            ])
            .run()
            .status
            .success()
            .then_some(())
    });
    let token = format!(
        "Authorization: Bearer {}",
        ns.kubectl(&["create", "token", "default"])
    );
    let headers = [
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
        &token,
    ];
    for _ in 0..10 {
        let mut curl = ns.sandbox.command("curl");
        curl.args(["--silent", "--insecure", "--http1.1", "--noproxy", "*"])
            .args(headers.iter().flat_map(|header| ["--header", header]));
        let frames = curl
            .arg(format!(
                "https://127.0.0.1:6443{}",
                ns.path("pods/talker/log")
            ))
            .run()
            .stdout;
        assert!(frames.contains("last words\n"), "{frames:?}");
    }
}
