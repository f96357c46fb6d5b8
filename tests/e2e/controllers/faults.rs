//! The controllers are killed, frozen, and cut off from the API server.

use rustix::process::{Pid, Signal, kill_process};

use super::support::*;
use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/controllers.yaml");

pub fn kills_at_any_moment_make_nothing_twice(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let history = ns.pods();
    let rounds = if long() { 30 } else { 5 };
    for round in 0..rounds {
        let controllers = Pid::from_raw(sandbox.pid("controllers").try_into().unwrap()).unwrap();
        sandbox.api.post(
            &ns.collection("apps", "deployments"),
            &workload("Deployment", &format!("w{round}"), json!({"replicas": 12})),
        );
        history.wait_all("part of the work", |pods| {
            pods.len() > 12 * round + round % 7
        });
        // Unless they are stopped first, the controllers finish the work while the command that
        // kills them starts.
        kill_process(controllers, Signal::STOP).unwrap();
        restart_controllers(sandbox, "ours", &[]);
    }
    settled(ns, 12 * rounds);
    assert_eq!(
        (
            count_ever_seen(&history),
            sandbox
                .api
                .list(&ns.collection("apps", "replicasets"))
                .len()
        ),
        (12 * rounds, rounds)
    );
}

/// The leader is frozen halfway through creating pods. It uses the Lease and the rights that
/// `deploy/` gives it. See kubernetes/kubernetes#49260.
pub fn a_frozen_leader_does_no_harm_and_leads_again(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();

    sandbox.kubectl(&["apply", "-f", MANIFEST]);
    let election = [
        "--leader-elect",
        "--leader-elect-resource-name=plimsoll-controllers",
        "--leader-elect-lease-duration=6s",
        "--leader-elect-renew-deadline=4s",
        "--leader-elect-retry-period=500ms",
    ];
    restart_controllers(
        sandbox,
        "ours",
        &[&election[..], &["--kube-api-qps=10", "--kube-api-burst=1"]].concat(),
    );
    let pid = sandbox.pid("controllers");
    let history = ns.pods();
    let signal = |signal| kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    ns.create([workload("ReplicaSet", "web", json!({"replicas": 40}))]);
    history.wait_all("some pods", |pods| pods.len() >= 8);
    signal(Signal::STOP);
    let program = binary();
    let own = sandbox.folder.join("config/controllers.kubeconfig");
    let flags = format!(
        "--kubeconfig={} --secure-port=0 --use-service-account-credentials {}",
        own.display(),
        election.join(" ")
    );
    let rival = sandbox.sh(&format!(
        "setsid '{program}' controllers --controllers=replicaset {flags} >/dev/null 2>&1 & echo $!"
    ));
    settled(ns, 40);
    signal(Signal::CONT);
    eventually("the old leader to notice", || {
        sandbox
            .log("controllers")
            .contains("no longer leading")
            .then_some(())
    });
    sandbox.sh(&format!("kill {rival}"));
    ns.create([workload("Deployment", "after", json!({}))]);
    settled(ns, 41);
    assert_eq!(
        (count_ever_seen(&history), sandbox.pid("controllers")),
        (41, pid)
    );
}

/// The controllers' port must answer throughout. See kubernetes/kubernetes#48638 and #119483.
pub fn silent_connections_are_redialled_and_a_new_authority_is_published(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let link = SlowLink::open(sandbox, std::time::Duration::ZERO);
    let read = |file: &str| std::fs::read_to_string(sandbox.folder.join(file)).unwrap();
    let kubeconfig = sandbox.folder.join("config/linked.kubeconfig");
    let bundle = sandbox.folder.join("pki/bundle.crt");
    std::fs::write(
        &kubeconfig,
        read("config/controllers.kubeconfig").replace(API_SERVER, &link.address()),
    )
    .unwrap();
    let is_published = |map: &Value, text: &str| map["data"]["ca.crt"] == text;
    let old = read("pki/ca.crt") + "\n";
    let maps = sandbox
        .api
        .history_of(&ns.path("configmaps"), "kube-root-ca.crt");
    std::fs::write(&bundle, &old).unwrap();
    let flags = [
        ("kubeconfig", &kubeconfig),
        ("authentication-kubeconfig", &kubeconfig),
        ("root-ca-file", &bundle),
    ];
    let flags = flags.map(|(flag, file)| format!("--{flag}={}", file.display()));
    restart_controllers(
        sandbox,
        "ours",
        &[&flags[0], &flags[1], &flags[2], "--secure-port=10257"],
    );
    maps.wait("the first authority", |map| is_published(map, &old));
    let get = |path: &str| {
        let server = [
            "--server=https://127.0.0.1:10257",
            "--insecure-skip-tls-verify",
        ];
        sandbox
            .command("kubectl")
            .args(server)
            .args(["get", "--raw", path])
            .run()
    };
    let page = eventually("the metrics", || {
        Some(get("/metrics")).filter(|it| it.status.success())
    })
    .stdout;
    sandbox
        .command("promtool")
        .args(["check", "metrics"])
        .run_with(page.as_bytes())
        .success();
    assert!(
        page.contains("workqueue_depth{name=\"deployment-controller\"}"),
        "{page}"
    );

    let pid = sandbox.pid("controllers");
    let both = old.clone() + &read("pki/front-proxy-ca.crt");
    link.silence();
    std::fs::write(&bundle, &both).unwrap();
    ns.create([workload("ReplicaSet", "after", json!({}))]);
    maps.wait("both authorities", |map| is_published(map, &both));
    ns.pods().wait("the set's pod", |_| true);
    assert_eq!(
        (get("/healthz").success(), sandbox.pid("controllers")),
        ("ok".into(), pid)
    );
}
