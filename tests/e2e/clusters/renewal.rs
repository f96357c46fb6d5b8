//! Certificates that last a minute are renewed under traffic. This is incident B of
//! `docs/incidents.md`.

use std::collections::BTreeSet;

use super::machine::{Cluster, DATA, LEASES, Machine, restarts, web};
use crate::harness::*;
use crate::pods::support::resources;

pub fn renewals_restart_nothing_and_fail_no_request(cluster: &Cluster) {
    let ns = cluster.namespace();
    let [first, worker] = [0, 1].map(|number| cluster.machine(number));
    ns.create(web("web", &worker));
    // What the test types into this pod's exec session comes out in its log.
    ns.run(idle_pod("talker").spec(worker.node_selector()));
    ns.run(idle_pod("client").spec(first.node_selector()));
    ns.until("client", "timeout 2 wget -qO- http://web:8080");
    let traffic = "while :; do timeout 30 wget -qO /dev/null http://web:8080 && echo ok || echo \
                   failed; sleep 0.2; done";
    ns.exec(
        "client",
        &format!("setsid sh -c '{traffic}' >/tmp/answers 2>&1 &"),
    );
    let open = |args: &[&str]| Background::start(ns.kubectl_command().args(args));
    let mut exec = open(&["exec", "-i", "talker", "--", "tee", "/proc/1/fd/1"]);
    let mut logs = open(&["logs", "-f", "talker"]);
    let mut watch = open(&["get", "pods", "-w", "-o", "name"]);
    let pods = cluster.api.history("/api/v1/pods");
    let leases = cluster.api.history(LEASES);
    let before = [&first, &worker].map(|machine| machine.status());

    let mut seen = BTreeSet::new();
    let rotations = if long() { 10 } else { 2 };
    for round in 0.. {
        let renewed = count_renewals([&first, &worker], &mut seen);

        let name = format!("greedy-{round}");
        let place = if round % 2 == 0 { &first } else { &worker };
        let ended = run_a_job(&ns, &pods, &name, place);
        // This request uses the node's own admin certificate, and goes through the front proxy to
        // both agents.
        let admin = format!("--kubeconfig={DATA}/config/admin.kubeconfig");
        let usage = first
            .command(&[
                "kubectl",
                &admin,
                "get",
                "--raw",
                "/apis/metrics.k8s.io/v1beta1/nodes",
            ])
            .run()
            .success();
        assert!(
            usage.contains("node0") && usage.contains("node1"),
            "{usage}"
        );
        assert_eq!(ns.exec("talker", "echo here"), "here");
        let line = format!("line {name}.");
        exec.send_line(&line);
        exec.wait_for_line(&line);
        logs.wait_for_line(&line);
        watch.wait_for_line(ended.name());
        if renewed.iter().all(|&count| count >= rotations) {
            println!("{round} rounds, and renewals {renewed:?}");
            break;
        }
        assert!(round < rotations * 30, "some aren't renewed: {renewed:?}");
        // This sets the time between rounds.
        std::thread::sleep(std::time::Duration::from_secs(4));
    }

    assert_eq!(ns.exec("client", "sort -u /tmp/answers"), "ok");
    for (machine, before) in [&first, &worker].into_iter().zip(before) {
        let after = machine.status();
        assert_eq!(
            (restarts(&after), &after["parts"], &after["leaders"]),
            (vec![], &before["parts"], &before["leaders"])
        );
        assert_no_trouble_was_logged(machine, machine.name == first.name);
    }
    assert!(pods.versions().iter().all(|pod| {
        pod["status"]["containerStatuses"]
            .items()
            .iter()
            .all(|it| it["restartCount"] == 0)
    }));
    assert!(leases.versions().iter().all(|lease| {
        lease["spec"]["leaseTransitions"]
            .as_u64()
            .unwrap_or_default()
            == 0
    }));
    ns.kubectl(&["delete", "deployments,jobs,pods", "--all", "--wait=false"]);
}

/// How often each short-lived certificate has been renewed. `seen` collects their names with every
/// expiry time that they have had.
fn count_renewals(machines: [&Machine; 2], seen: &mut BTreeSet<(String, String)>) -> Vec<usize> {
    let mut renewed = Vec::new();
    for machine in machines {
        let all: Value =
            serde_json::from_str(&machine.plimsoll("certs -o json").success()).unwrap();
        for leaf in all
            .items()
            .iter()
            .filter(|it| it["renews"].is_string() && it["name"] != "apiserver-node-client")
        {
            let name = format!("{} {}", machine.name, leaf["name"]);
            seen.insert((name.clone(), leaf["expires"].text().to_owned()));
            renewed.push(seen.iter().filter(|(other, _)| *other == name).count() - 1);
        }
    }
    assert_eq!(renewed.len(), 14);
    renewed
}

/// A Job needs the controllers, the scheduler and an agent to work. Its pod runs out of memory, and
/// is returned once it has failed.
fn run_a_job(ns: &Namespace, pods: &History, name: &str, place: &Machine) -> Value {
    let greedy = one_shot(name, "exec dd if=/dev/zero of=/dev/null bs=100M")
        .main(resources(["", "1Mi"], ["", "24Mi"]));
    let spec = json!({
        "backoffLimit": 0,
        "template": {"spec": greedy.spec(place.node_selector())["spec"]},
    });
    ns.sandbox.api.post(
        &ns.collection("batch", "jobs"),
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    let ended = pods.wait("its end", |pod| {
        pod["metadata"]["labels"]["job-name"] == name && pod.phase() == "Failed"
    });
    assert_eq!(
        ended.container("main")["state"]["terminated"]["exitCode"],
        137,
        "{ended}"
    );
    ended
}

fn assert_no_trouble_was_logged(machine: &Machine, is_control_plane: bool) {
    let mut parts = vec!["host", "node", "proxy", "dns"];
    if is_control_plane {
        parts.extend(["apiserver", "etcd", "controllers", "scheduler", "metrics"]);
    }
    let trouble = [
        "has expired",
        "Unauthorized",
        "no longer leading",
        "Unable to authenticate",
    ];
    let is_trouble = |line: &&str| trouble.iter().any(|words| line.contains(words));
    for part in parts {
        let log = machine.log(part);
        assert_eq!(
            log.lines().find(is_trouble),
            None,
            "{part} on {}",
            machine.name
        );
    }
}
