//! A node that can't reach the API server. Each test has its own sandbox: upstream's parts are slow
//! to reconnect.

use std::process::Command;

use crate::faults::baseline::{Baseline, catch_up};
use crate::faults::notes::Notes;
use crate::faults::{runtime, sized};
use crate::harness::*;

const PASSWORD: &str = "open-sesame";
/// [`PASSWORD`] as the API stores it.
const PASSWORD_IN_BASE64: &str = "b3Blbi1zZXNhbWU";

/// A Secret, a ConfigMap, and a pod that notes what it reads from both each time that it starts.
fn reader(notes: &Notes) -> [Value; 3] {
    let pod = pod(
        "reader",
        &format!("echo \"`cat /secret/password` $COLOUR\" >>/notes/reader; {IDLE}"),
    )
    .main(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}))
    .volume("secret", json!({"secret": {"secretName": "secret"}}));
    let secret = object("Secret", "secret").with(json!({"stringData": {"password": PASSWORD}}));
    [
        secret,
        object("ConfigMap", "settings").with(json!({"data": {"COLOUR": "red"}})),
        notes.attach(pod),
    ]
}

/// Kills the API server, and the controllers too: once the API was back, they would race the node
/// to declare it lost.
fn lose_control_plane(sandbox: &Sandbox) {
    sandbox.kill("controllers");
    sandbox.kill("apiserver");
}

#[test]
fn pods_run_on_through_an_api_outage_and_crashed_ones_are_restarted() {
    let sandbox = Sandbox::builder().start();
    let ns = sandbox.namespace();
    let notes = Notes::new(&ns);
    let clock = notes.attach(pod(
        "clock",
        "while sleep 1; do echo >>/notes/seconds; done",
    ));
    ns.create(reader(&notes).into_iter().chain([
        clock,
        notes.crasher("early"),
        notes.crasher("late"),
    ]));
    for name in ["reader", "clock", "early", "late"] {
        ns.ready(name);
    }
    let baseline = Baseline::record(&ns, &["reader", "clock"]);

    lose_control_plane(&sandbox);
    notes.crash("early");
    notes.wait("early", 2);
    for _ in 0..sized(1, 100) {
        notes.wait_more("seconds", 3);
    }
    notes.crash("late");
    notes.wait("late", 2);
    // An agent that starts now can't list its pods, and must not take them for orphans.
    sandbox.kill("node");
    sandbox
        .control("start-part")
        .args(["node", "--no-wait"])
        .run()
        .success();
    notes.wait_more("seconds", 3);
    sandbox.start("apiserver");

    baseline.assert_unchanged();
    for name in ["early", "late"] {
        ns.wait(name, "the restart to be reported", |pod| {
            pod.restarts("main") == 1 && pod.is("Ready")
        });
    }
    // Seen from outside the sandbox, its memory-backed volumes are empty folders, so this finds
    // only what is on disk.
    let mut grep = Command::new("grep");
    grep.args(["-rl", "-e", PASSWORD, "-e", PASSWORD_IN_BASE64])
        .arg(sandbox.folder.join("kubelet"));
    let found = grep.run();
    assert_eq!(
        found.status.code(),
        Some(1),
        "a Secret is on disk, though the cache is off: {found:?}"
    );
}

#[test]
fn with_the_offline_cache_pods_come_back_after_a_reboot_without_the_api() {
    let sandbox = Sandbox::builder()
        .node_config(json!({"plimsoll": {"offlineCache": true}}))
        .start();
    let ns = sandbox.namespace();
    let notes = Notes::new(&ns);
    let once = notes.attach(one_shot("once", "echo >>/notes/once"));
    ns.create(
        reader(&notes)
            .into_iter()
            .chain([once, notes.crasher("deleted")]),
    );
    ns.ready("reader");
    ns.ended("once");
    notes.wait("reader", 1);
    notes.wait("deleted", 1);
    ns.delete("deleted");
    let colour = json!({"data": {"COLOUR": "green"}});
    sandbox.api.patch(&ns.path("configmaps/settings"), &colour);
    // The cache is written in the background, and holds a ConfigMap's values in base64.
    let is_cached = |words: &str| {
        !sandbox
            .sh(&format!(
                "grep -rlFs '{words}' /var/lib/kubelet/plimsoll/offline || true"
            ))
            .is_empty()
    };
    eventually("the new colour to be cached", || {
        is_cached("Z3JlZW4=").then_some(())
    });
    eventually("the pod's end to be cached", || {
        is_cached(r#""phase":"Succeeded""#).then_some(())
    });
    eventually("the deleted pod to leave the cache", || {
        (!is_cached("/notes/deleted")).then_some(())
    });

    lose_control_plane(&sandbox);
    runtime::cut_power(&sandbox);
    sandbox.start("containerd");
    assert_eq!(runtime::tasks(&sandbox), []);
    sandbox
        .control("start-part")
        .args(["node", "--no-wait"])
        .run()
        .success();

    let both = ["red", "green"].map(|colour| format!("{PASSWORD} {colour}"));
    assert_eq!(notes.wait("reader", 2), both);

    sandbox.start("apiserver");
    ns.wait("reader", "the restart to be reported", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    catch_up(&ns);
    ns.until(
        "reader",
        "test -s /var/run/secrets/kubernetes.io/serviceaccount/token",
    );
    assert_eq!(
        ["reader", "once", "deleted"].map(|name| notes.lines(name).len()),
        [2, 1, 1]
    );
}
