//! Incident B: certificates that last a minute, under traffic.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use super::machine::{Cluster, DATA, LEASES, restarts, web};
use crate::harness::*;
use crate::pods::support::resources;

/// A kubectl that stays, and what it prints.
struct Stream(Child, Receiver<String>);

impl Stream {
    fn open(ns: &Namespace, args: &[&str]) -> Self {
        let mut child = ns
            .kubectl_command()
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self(child, lines)
    }

    #[track_caller]
    fn expect(&self, words: &str) {
        while !self
            .1
            .recv_timeout(DEADLINE)
            .unwrap_or_else(|_| panic!("the stream ended before {words}"))
            .contains(words)
        {}
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn renewals_restart_nothing_and_fail_no_request(cluster: &Cluster) {
    let (ns, [first, worker]) = (
        cluster.namespace(),
        [0, 1].map(|number| cluster.machine(number)),
    );
    ns.create(web("web", &worker));
    // What is typed into its exec comes out in its log.
    ns.run(idle_pod("talker").spec(worker.only()));
    ns.run(idle_pod("client").spec(first.only()));
    ns.until("client", "timeout 2 wget -qO- http://web:8080");
    let traffic = "while :; do timeout 30 wget -qO /dev/null http://web:8080 && echo ok || echo \
                   failed; sleep 0.2; done";
    ns.exec(
        "client",
        &format!("setsid sh -c '{traffic}' >/tmp/answers 2>&1 &"),
    );
    let mut exec = Stream::open(&ns, &["exec", "-i", "talker", "--", "tee", "/proc/1/fd/1"]);
    let (logs, watch) = (
        Stream::open(&ns, &["logs", "-f", "talker"]),
        Stream::open(&ns, &["get", "pods", "-w", "-o", "name"]),
    );
    let (pods, leases) = (
        cluster.api.history("/api/v1/pods"),
        cluster.api.history(LEASES),
    );
    let before = [&first, &worker].map(|machine| machine.status());

    // Each short-lived leaf of each node, with every time at which it was to expire.
    let (mut seen, rotations) = (BTreeSet::new(), if long() { 10 } else { 2 });
    for round in 0.. {
        let mut renewed = Vec::new();
        for machine in [&first, &worker] {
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

        // A Job takes the controllers, the scheduler and an agent. Its pod runs out of memory.
        let (name, place) = (
            format!("greedy-{round}"),
            if round % 2 == 0 { &first } else { &worker },
        );
        let greedy = one_shot(&name, "exec dd if=/dev/zero of=/dev/null bs=100M")
            .main(resources(["", "1Mi"], ["", "24Mi"]));
        let spec =
            json!({"backoffLimit": 0, "template": {"spec": greedy.spec(place.only())["spec"]}});
        cluster.api.post(
            &format!("/apis/batch/v1/namespaces/{}/jobs", ns.name),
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
        // The node's own administrator, through the front proxy to both agents.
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
        writeln!(exec.0.stdin.as_mut().unwrap(), "line {name}.").unwrap();
        [&exec, &logs]
            .iter()
            .for_each(|stream| stream.expect(&format!("line {name}.")));
        watch.expect(ended.name());
        if renewed.iter().all(|&count| count >= rotations) {
            println!("{round} rounds, and renewals {renewed:?}");
            break;
        }
        assert!(round < rotations * 30, "some aren't renewed: {renewed:?}");
        // The traffic's pace.
        std::thread::sleep(std::time::Duration::from_secs(4));
    }

    assert_eq!(ns.exec("client", "sort -u /tmp/answers"), "ok");
    for (machine, before) in [&first, &worker].into_iter().zip(before) {
        let after = machine.status();
        assert_eq!(
            (restarts(&after), &after["parts"], &after["leaders"]),
            (vec![], &before["parts"], &before["leaders"])
        );
        let mut parts = vec!["host", "node", "proxy", "dns"];
        if machine.name == first.name {
            parts.extend(["apiserver", "etcd", "controllers", "scheduler", "metrics"]);
        }
        for part in parts {
            let is_bad = |line: &&str| {
                [
                    "has expired",
                    "Unauthorized",
                    "no longer leading",
                    "Unable to authenticate",
                ]
                .iter()
                .any(|it| line.contains(it))
            };
            assert_eq!(
                machine.log(part).lines().find(is_bad),
                None,
                "{part} on {}",
                machine.name
            );
        }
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
