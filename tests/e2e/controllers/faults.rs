//! The controllers killed, frozen, and given pods that no node will run.

use rustix::process::{Pid, Signal, kill_process};

use super::support::*;
use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/controllers.yaml");

/// 72593. Returns the check, so that other scenarios can use the time.
pub fn start_rejections(sandbox: &Sandbox) -> impl FnOnce() {
    let ns = sandbox.namespace();
    let history = ns.pods();
    // The real node lacks the label that the pods select.
    ns.create([workload(
        "ReplicaSet",
        "doomed",
        json!({"replicas": 5, "template": {"spec": {"nodeName": NODE}}}),
    )]);
    move || {
        let born = |pod: &Value| {
            pod["metadata"]["creationTimestamp"]
                .text()
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_second()
        };
        let first = born(&history.wait("a pod", |_| true));
        history.wait("a try after the first 20 seconds", |pod| {
            born(pod) > first + 20
        });
        let early = history
            .versions()
            .into_iter()
            .filter(|pod| born(pod) <= first + 20)
            .map(|pod| pod.uid().to_owned());
        let early = early.collect::<std::collections::HashSet<_>>().len();
        println!("{early} pods were made in the first 20 seconds");
        assert!((6..=10).contains(&early), "{early}");
        history.wait_all("few failed pods to be kept", |pods| pods.len() <= 3);
        let is_told = |set: &Value| {
            set.condition("ReplicaFailure")["message"]
                .text()
                .contains("NodeAffinity")
        };
        ns.sandbox.api.wait(
            &collection(&ns, "apps", "replicasets"),
            "doomed",
            "the condition",
            is_told,
        );
        ns.patch(
            "replicaset/doomed",
            json!({"spec": {"template": {"spec": {"nodeName": null}}}}),
        );
        ns.pods().wait_all("all five to run", |pods| {
            pods.iter().filter(|pod| pod.is("Ready")).count() == 5
        });
    }
}

pub fn kills_at_any_moment_make_nothing_twice(ns: &Namespace) {
    let (history, rounds) = (ns.pods(), if long() { 30 } else { 5 });
    for round in 0..rounds {
        let controllers = Pid::from_raw(ns.sandbox.pid("controllers").try_into().unwrap()).unwrap();
        ns.sandbox.api.post(
            &collection(ns, "apps", "deployments"),
            &workload("Deployment", &format!("w{round}"), json!({"replicas": 12})),
        );
        history.wait_all("part of the work", |pods| {
            pods.len() > 12 * round + round % 7
        });
        // They would otherwise finish the work while the command that kills them starts.
        kill_process(controllers, Signal::STOP).unwrap();
        restart(ns.sandbox, "ours", &[]);
    }
    settled(ns, 12 * rounds);
    assert_eq!(
        (
            ever(&history),
            ns.sandbox
                .api
                .list(&collection(ns, "apps", "replicasets"))
                .len()
        ),
        (12 * rounds, rounds)
    );
}

/// 49260. The leader is frozen halfway through making pods, under a Lease and the rights that
///        `deploy/` gives.
pub fn a_frozen_leader_does_no_harm_and_leads_again(ns: &Namespace) {
    let sandbox = ns.sandbox;
    sandbox.kubectl(&["apply", "-f", MANIFEST]);
    let election = [
        "--leader-elect",
        "--leader-elect-resource-name=plimsoll-controllers",
        "--leader-elect-lease-duration=6s",
    ];
    let election = [
        &election[..],
        &[
            "--leader-elect-renew-deadline=4s",
            "--leader-elect-retry-period=500ms",
        ],
    ]
    .concat();
    restart(
        sandbox,
        "ours",
        &[&election[..], &["--kube-api-qps=10", "--kube-api-burst=1"]].concat(),
    );
    let (pid, history) = (sandbox.pid("controllers"), ns.pods());
    let signal = |signal| kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    ns.create([workload("ReplicaSet", "web", json!({"replicas": 40}))]);
    history.wait_all("some pods", |pods| pods.len() >= 8);
    signal(Signal::STOP);
    let (program, own) = (
        crate::harness::binary(),
        sandbox.folder.join("config/controllers.kubeconfig"),
    );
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
    assert_eq!((ever(&history), sandbox.pid("controllers")), (41, pid));
}

/// 48638, and the controllers' part of 119483. The port answers throughout.
pub fn silent_connections_are_redialled_and_a_new_authority_is_published(ns: &Namespace) {
    let (sandbox, link) = (
        ns.sandbox,
        SlowLink::open(ns.sandbox, std::time::Duration::ZERO),
    );
    let read = |file: &str| std::fs::read_to_string(sandbox.folder.join(file)).unwrap();
    let (kubeconfig, bundle) = (
        sandbox.folder.join("config/linked.kubeconfig"),
        sandbox.folder.join("pki/bundle.crt"),
    );
    std::fs::write(
        &kubeconfig,
        read("config/controllers.kubeconfig").replace(API_SERVER, &link.address()),
    )
    .unwrap();
    let is_published = |map: &Value, text: &str| map["data"]["ca.crt"] == text;
    let (old, maps) = (
        read("pki/ca.crt") + "\n",
        sandbox
            .api
            .history_of(&ns.path("configmaps"), "kube-root-ca.crt"),
    );
    std::fs::write(&bundle, &old).unwrap();
    let flags = [
        ("kubeconfig", &kubeconfig),
        ("authentication-kubeconfig", &kubeconfig),
        ("root-ca-file", &bundle),
    ];
    let flags = flags.map(|(flag, file)| format!("--{flag}={}", file.display()));
    restart(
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

    let (pid, both) = (
        sandbox.pid("controllers"),
        old.clone() + &read("pki/front-proxy-ca.crt"),
    );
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
