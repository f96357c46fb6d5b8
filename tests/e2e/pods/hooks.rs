//! Lifecycle hooks.

use super::support::*;
use crate::harness::*;

/// Notes in `/host/log` that it is up, and then that it got SIGTERM.
const NOTING: &str =
    "trap 'echo term >>/host/log; exit 0' TERM; echo up >>/host/log; sleep 9999 & wait";

fn hooked(lifecycle: Value) -> Value {
    pod("app", NOTING)
        .spec(json!({"terminationGracePeriodSeconds": 100}))
        .main(json!({"lifecycle": lifecycle}))
}

#[test]
fn exec_hooks_hold_back_the_start_and_the_signal() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let lifecycle = json!({
        "postStart": shell(&format!("{}; sleep 1; echo post-start >>/host/log", await_file("log"))),
        "preStop": shell("sleep 0.5; echo pre-stop >>/host/log"),
    });
    ns.run(host.mount(hooked(lifecycle)));
    assert_lines(&host.read("log"), &["up", "post-start"]);
    ns.delete("app");
    assert_lines(&host.read("log"), &["up", "post-start", "pre-stop", "term"]);
}

#[test]
fn http_hooks_reach_the_pod() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let handler = write_cgi("note", "echo $QUERY_STRING $HTTP_X_FROM >>/host/calls");
    let server = format!("{handler}; {SERVE}; {IDLE}");
    let started = patient_probe(json!({"tcpSocket": {"port": 8080}}));
    let server = container("server", &server)
        .with(json!({"restartPolicy": "Always", "startupProbe": started}));
    let call = |query: &str, port: Value| {
        let headers = [json!({"name": "X-From", "value": "hook"})];
        json!({
            "httpGet": {
                "port": port,
                "path": format!("/cgi-bin/note?{query}"),
                "httpHeaders": headers,
            },
        })
    };
    let pod = hooked(
        json!({"postStart": call("start", json!(8080)), "preStop": call("stop", json!("web"))}),
    )
    .main(json!({"ports": [{"name": "web", "containerPort": 8080}]}))
    .spec(json!({"initContainers": [server]}));
    ns.run(host.mount(pod));
    assert_lines(&host.read("calls"), &["start hook"]);
    host.lines("log", 1);
    ns.delete("app");
    assert_lines(&host.read("calls"), &["start hook", "stop hook"]);
}

#[test]
fn a_sleep_hook_delays_the_signal() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    ns.run(host.mount(hooked(json!({"preStop": {"sleep": {"seconds": 3}}}))));
    let start = std::time::Instant::now();
    ns.kubectl(&["delete", "pod", "app", "--wait=false"]);
    assert_lines(&host.lines("log", 2), &["up", "term"]);
    assert!(
        start.elapsed().as_secs() >= 3,
        "signalled after {:?}",
        start.elapsed()
    );
    ns.gone("app");
}

#[test]
fn a_failed_post_start_hook_stops_the_container() {
    let ns = Namespace::shared();
    ns.create([
        one_shot("app", "sleep 9999").main(json!({"lifecycle": {"postStart": shell("exit 1")}}))
    ]);
    assert_eq!(ns.ended("app").phase(), "Failed");
    assert_eq!(
        ns.event("app", "FailedPostStartHook", "")["type"],
        "Warning"
    );
}

#[test]
fn a_pre_stop_hook_that_fails_or_hangs_does_not_keep_the_pod() {
    let ns = Namespace::shared();
    let pods = [("fails", "exit 1", 5), ("hangs", "sleep 9999", 2)];
    ns.create(pods.map(|(name, hook, grace)| {
        let pod = idle_pod(name).spec(json!({"terminationGracePeriodSeconds": grace}));
        pod.main(json!({"lifecycle": {"preStop": shell(hook)}}))
    }));
    ns.ready("fails");
    ns.ready("hangs");
    ns.kubectl(&["delete", "pods", "--all", "--wait=false"]);
    ns.event("fails", "FailedPreStopHook", "");
    ns.event("hangs", "FailedPreStopHook", "");
    ns.gone("fails");
    ns.gone("hangs");
}
