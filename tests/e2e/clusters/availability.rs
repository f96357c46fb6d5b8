//! One of three control-plane nodes fails. node3 is the worker.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::guard;
use super::machine::{Cluster, LEASES, Machine, restarts, web};
use super::writes::{Load, write};
use crate::harness::*;

/// The Leases of the parts that elect a leader.
const ELECTED: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];
/// How long a failover may take: the lease duration, plus ten seconds.
const FAILOVER: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    PowerCut,
    CutOff,
    EtcdKilled,
}

impl Fault {
    fn inject(self, cluster: &Cluster, victim: &Machine) {
        match self {
            Self::PowerCut => victim.cut_power(),
            Self::CutOff => victim.set_connected(false),
            Self::EtcdKilled => {
                let args = ["etcd", "--node", &victim.name, "--kill"];
                cluster.control("stop-part").args(args).run().success();
            }
        }
    }

    fn repair(self, cluster: &Cluster, victim: &Machine) {
        match self {
            Self::PowerCut => victim.boot(),
            Self::CutOff => victim.set_connected(true),
            Self::EtcdKilled => {
                let args = ["etcd", "--node", &victim.name];
                cluster.control("start-part").args(args).run().success();
            }
        }
    }
}

/// A node has no record once its Node was deleted and has registered again. Its etcd member must
/// outlast faults all the same.
pub fn delete_the_first_nodes_record(cluster: &Cluster) {
    guard::wait_for_guards(cluster, 3);
    cluster.kubectl(&[
        "--namespace=kube-system",
        "delete",
        "configmap/plimsoll-node-node0",
    ]);
}

/// At first the leader is node0, which also leads etcd and gets the test's own requests.
pub fn no_fault_loses_a_write_or_stops_the_load(cluster: &Cluster) {
    let ns = cluster.namespace();
    let before = restarts(&cluster.machine(3).status());
    fail_under_load(cluster, &ns, &leader(cluster), Fault::PowerCut, true);
    fail_under_load(cluster, &ns, &leader(cluster), Fault::CutOff, long());
    assert_eq!(restarts(&cluster.machine(3).status()), before);
}

/// Only the long form has this test. In the short one, the many tests that start together keep the
/// CPUs so busy that they would decide the time.
pub fn new_leaders_work_within_25_seconds_of_any_fault(cluster: &Cluster) {
    let ns = cluster.namespace();
    let before = restarts(&cluster.machine(3).status());
    let fail = |victim: Machine, fault: Fault| {
        let drains = victim.name == "node0";
        let failover = fail_under_load(cluster, &ns, &victim, fault, drains);
        assert!(
            failover < FAILOVER,
            "{fault:?} of {}: {failover:?}",
            victim.name
        );
    };
    fail(leader(cluster), Fault::PowerCut);
    fail(leader(cluster), Fault::CutOff);
    for fault in [Fault::PowerCut, Fault::CutOff, Fault::EtcdKilled] {
        for number in 0..3 {
            fail(cluster.machine(number), fault);
        }
    }
    assert_eq!(restarts(&cluster.machine(3).status()), before);
}

fn is_held_by(lease: &Value, machine: &Machine) -> bool {
    lease["spec"]["holderIdentity"]
        .text()
        .starts_with(&machine.name)
}

/// The node whose controllers lead.
fn leader(cluster: &Cluster) -> Machine<'_> {
    let lease = cluster
        .api
        .get(&format!("{LEASES}/kube-controller-manager"));
    let mut machines = cluster.machines().into_iter();
    machines
        .find(|machine| is_held_by(&lease, machine))
        .unwrap()
}

/// Reads the Leases of [`ELECTED`]. A request may fail while a control-plane node is away.
fn leases(cluster: &Cluster) -> [Value; 2] {
    ELECTED.map(|name| {
        let path = format!("{LEASES}/{name}");
        eventually("the Lease", || block_on(cluster.api.client.get(&path)).ok())
    })
}

/// Injects a fault while writes go on, repairs it, and checks that nothing was lost. With `drains`,
/// it also tries to drain another node during the fault and after it. Returns how long it took
/// until new pods were made and bound again.
fn fail_under_load(
    cluster: &Cluster,
    ns: &Namespace,
    victim: &Machine,
    fault: Fault,
    drains: bool,
) -> Duration {
    let leases_before = leases(cluster);
    let load = Load::default();
    let pods = ns.pods();
    let worker = cluster.machine(3);
    let other = cluster.machine(if victim.name == "node0" { 1 } else { 0 });

    let failover = std::thread::scope(|scope| {
        let _ends_the_load = load.start(scope, ns, &worker);
        load.wait_for_more(&pods);
        fault.inject(cluster, victim);
        let name = format!("after-{}", load.config_maps.lock().unwrap()[0]);
        let failover = time_until_scheduled(ns, &pods, &name, &worker);
        println!(
            "{fault:?} of {}: the leaders work after {failover:.1?}",
            victim.name
        );
        load.wait_for_more(&pods);
        failover
    });
    if fault != Fault::EtcdKilled {
        for lease in leases(cluster) {
            assert!(!is_held_by(&lease, victim), "no one took over: {lease}");
        }
    }
    if drains {
        guard::a_drain_is_refused(cluster, &other);
    }
    fault.repair(cluster, victim);
    victim.ready();
    guard::wait_for_guards(cluster, 3);
    if drains {
        guard::a_drain_succeeds(cluster, &other);
    }

    load.assert_nothing_was_lost(ns, &pods, victim);
    let transitions = |lease: &Value| lease["spec"]["leaseTransitions"].as_u64().unwrap();
    for (before, after) in leases_before.iter().zip(&leases(cluster)) {
        assert!(
            transitions(after) - transitions(before) <= 1,
            "{fault:?} of {}: {before} became {after}",
            victim.name
        );
    }
    ns.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
    failover
}

/// Creates a Deployment, whose pod takes working controllers to make and a scheduler to bind.
fn time_until_scheduled(ns: &Namespace, pods: &History, name: &str, worker: &Machine) -> Duration {
    let began = Instant::now();
    let [deployment, _] = web(name, worker);
    let path = ns.collection("apps", "deployments");
    eventually("a write", || write(ns, &path, &deployment).then_some(()));
    pods.wait("new leaders to work", |pod| {
        pod["metadata"]["labels"]["app"] == name && pod.is("PodScheduled")
    });
    began.elapsed()
}

pub fn a_server_that_stalls_again_keeps_its_connections_for_a_while(cluster: &Cluster) {
    let machine = cluster.machine(2);
    let server = machine.status()["parts"]["apiserver"]["pid"].to_string();
    let signal = |name: &str| drop(machine.sh(&format!("kill -{name} {server}")));
    // This opens a watch through the balancer. kubectl ends when that connection is cut.
    let watch = || {
        let is_used = || machine.status()["apiServer"] == machine.address;
        eventually("its own API server to be in use", || {
            is_used().then_some(())
        });
        // Without a resource version, the watch would wait for etcd's next progress notification,
        // which is rare here, and time out.
        let path = "/api/v1/nodes?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dnode2";
        let mut client = machine.command(&["kubectl", "get", "--raw", path]);
        let mut client = client
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        client
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        client
    };
    let stall_until_cut = |mut client: Child| {
        signal("STOP");
        eventually_within(FAILOVER, "the watch to be cut", || {
            client.try_wait().unwrap()
        });
        signal("CONT");
    };
    stall_until_cut(watch());

    let mut kept = watch();
    signal("STOP");
    // The stall lasts 7 seconds. The balancer cuts a server's connections after 5 only at its first
    // stall.
    std::thread::sleep(Duration::from_secs(7));
    signal("CONT");
    cluster.kubectl(&["label", "node", "node2", "after=the-stall"]);
    let mut lines = BufReader::new(kept.stdout.as_mut().unwrap()).lines();
    assert!(
        lines.any(|line| line.unwrap().contains("the-stall")),
        "the second watch ended"
    );
    stall_until_cut(kept);
    machine.ready();
}
