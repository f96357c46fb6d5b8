//! Three control planes, of which one fails or leaves. node3 is the worker.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::guard;
use super::machine::{Cluster, DATA, LEASES, Machine, restarts, web};
use crate::harness::*;

const ELECTED: [&str; 2] = ["kube-scheduler", "kube-controller-manager"];
/// The lease time, plus ten seconds.
const TAKE_OVER: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    CutOff,
    EtcdKilled,
}

pub fn no_fault_loses_a_write_or_stops_the_load(cluster: &Cluster) {
    let ns = cluster.namespace();
    let leader = || {
        let lease = cluster
            .api
            .get(&format!("{LEASES}/kube-controller-manager"));
        cluster
            .machines()
            .into_iter()
            .find(|it| lease["spec"]["holderIdentity"].text().starts_with(&it.name))
            .unwrap()
    };
    // The first node leads etcd too, and the test's own requests go to it.
    under_load(cluster, &ns, &leader(), Fault::PowerCut, true);
    under_load(cluster, &ns, &leader(), Fault::CutOff, long());
    for fault in [Fault::PowerCut, Fault::CutOff, Fault::EtcdKilled]
        .into_iter()
        .filter(|_| long())
    {
        (0..3).for_each(|number| {
            under_load(cluster, &ns, &cluster.machine(number), fault, number == 0)
        });
    }
    assert_eq!(restarts(&cluster.machine(3).status()), [""; 0]);
}

fn under_load(cluster: &Cluster, ns: &Namespace, victim: &Machine, fault: Fault, drains: bool) {
    let changes = || {
        ELECTED.map(|name| {
            cluster.api.get(&format!("{LEASES}/{name}"))["spec"]["leaseTransitions"]
                .as_u64()
                .unwrap()
        })
    };
    let (before, load, pods, worker) = (changes(), Load::default(), ns.pods(), cluster.machine(3));
    let other = cluster
        .machines()
        .into_iter()
        .find(|other| other.name != victim.name)
        .unwrap();
    let part = |verb, flags: &[&str]| {
        cluster
            .control(verb)
            .args(["etcd", "--node", &victim.name])
            .args(flags)
            .run()
            .success()
    };
    std::thread::scope(|scope| {
        let _ends_the_load = load.start(scope, ns, &worker);
        load.wait_for_more(&pods);
        match fault {
            Fault::PowerCut => victim.cut_power(),
            Fault::CutOff => victim.link(false),
            Fault::EtcdKilled => drop(part("stop-part", &["--kill"])),
        }
        // Its pod takes the controllers to make it, and the scheduler to bind it.
        let (began, name) = (
            Instant::now(),
            format!("after-{}", load.written.lock().unwrap()[0]),
        );
        let [deployment, _] = web(&name, &worker);
        let path = format!("/apis/apps/v1/namespaces/{}/deployments", ns.name);
        eventually("a write", || write(ns, &path, &deployment).then_some(()));
        pods.wait("new leaders to work", |pod| {
            pod["metadata"]["labels"]["app"] == name && pod.is("PodScheduled")
        });
        println!(
            "{fault:?} of {}: the leaders work after {:.1?}",
            victim.name,
            began.elapsed()
        );
        // Beside the short forms of all the other tests, the time says more of them.
        assert!(
            !long() || began.elapsed() < TAKE_OVER,
            "{:?}",
            began.elapsed()
        );
        load.wait_for_more(&pods);
    });
    if drains {
        guard::a_drain_is_refused(cluster, &other);
    }
    match fault {
        Fault::PowerCut => victim.boot(),
        Fault::CutOff => victim.link(true),
        Fault::EtcdKilled => drop(part("start-part", &[])),
    }
    victim.ready();
    guard::ready(cluster, 3);
    if drains {
        guard::a_drain_succeeds(cluster, &other);
    }

    // The victim's own copy has them all too.
    let own = [
        "--server=https://127.0.0.1:6443",
        "-n",
        &ns.name,
        "get",
        "configmaps,pods",
        "-o",
        "name",
    ];
    let listed = eventually("its API server", || {
        Some(victim.command(&["kubectl"]).args(own).run()).filter(|it| it.status.success())
    });
    let (maps, made) = (
        load.written.into_inner().unwrap(),
        load.pods.into_inner().unwrap(),
    );
    for name in maps
        .iter()
        .map(|name| format!("configmap/{name}"))
        .chain(made.iter().map(|name| format!("pod/{name}")))
    {
        assert!(
            listed.stdout.lines().any(|line| line == name),
            "{name} was lost"
        );
    }
    pods.wait_all("the load's pods", |all| {
        made.iter()
            .all(|name| all.iter().any(|pod| pod.name() == name && pod.is("Ready")))
    });
    let after = changes();
    assert!(
        (0..2).all(|at| after[at] - before[at] <= 1),
        "{fault:?} of {}: {before:?} became {after:?}",
        victim.name
    );
    ns.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
}

/// Whether the object is known to be there now.
pub fn write(ns: &Namespace, path: &str, object: &Value) -> bool {
    let answer = block_on(ns.sandbox.api.client.post::<Value>(path, object));
    answer.map_or_else(|error| error.code() == Some(409), |_| true)
}

/// Steady writes, some of them pods, and the names of those that were acknowledged.
#[derive(Default)]
struct Load {
    written: Mutex<Vec<String>>,
    pods: Mutex<Vec<String>>,
    ended: AtomicBool,
}

pub struct Ending<'a>(pub &'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Load {
    fn start<'a>(
        &'a self,
        scope: &'a std::thread::Scope<'a, '_>,
        ns: &'a Namespace,
        worker: &'a Machine,
    ) -> Ending<'a> {
        let run = jiff::Timestamp::now().as_second();
        scope.spawn(move || {
            for number in (0..).take_while(|_| !self.ended.load(Ordering::Relaxed)) {
                let name = format!("w{run}-{number}");
                if write(ns, &ns.path("configmaps"), &object("ConfigMap", &name)) {
                    self.written.lock().unwrap().push(name.clone());
                }
                if number % 25 == 0
                    && write(ns, &ns.path("pods"), &idle_pod(&name).spec(worker.only()))
                {
                    self.pods.lock().unwrap().push(name);
                }
                // The load's pace.
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Ending(&self.ended)
    }

    /// Until a pod that the load has yet to make is Ready.
    fn wait_for_more(&self, pods: &History) {
        let count = self.pods.lock().unwrap().len();
        let name = eventually("the load to make a pod", || {
            self.pods.lock().unwrap().get(count).cloned()
        });
        pods.wait("the load's pod to be Ready", |pod| {
            pod.name() == name && pod.is("Ready")
        });
    }
}

fn members(machine: &Machine, count: usize) {
    eventually(&format!("{count} healthy members"), || {
        let status = machine.status();
        let is_well = |member: &Value| member["healthy"] == true && member["learner"] == false;
        (status["members"].items().len() == count && status["members"].items().iter().all(is_well))
            .then_some(())
    });
}

pub fn a_server_that_stalls_again_keeps_its_connections_for_a_while(cluster: &Cluster) {
    let machine = cluster.machine(2);
    let server = machine.status()["parts"]["apiserver"]["pid"].to_string();
    let signal = |name: &str| drop(machine.sh(&format!("kill -{name} {server}")));
    // It takes a connection through the balancer, and ends with it.
    let watch = || {
        let is_used = || machine.status()["apiServer"] == machine.address;
        eventually("its own API server to be in use", || {
            is_used().then_some(())
        });
        // Without a version it would wait for etcd's next progress notice, which is rare here, and
        // time out.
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
        eventually_within(TAKE_OVER, "the watch to be cut", || {
            client.try_wait().unwrap()
        });
        signal("CONT");
    };
    stall_until_cut(watch());

    let mut kept = watch();
    signal("STOP");
    // The fault's length: a first one would be cut after 5 seconds.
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

/// The first node too must never start a cluster of its own beside the others.
pub fn a_member_that_lost_its_disk_enters_anew(cluster: &Cluster) {
    let first = cluster.machine(0);
    let count = restarts(&first.status()).len();
    first.sh(&format!(
        "mv {DATA}/etcd /run/lost; kill -9 {}",
        first.status()["parts"]["etcd"]["pid"]
    ));
    eventually("etcd to refuse", || {
        restarts(&first.status())[count..]
            .iter()
            .any(|it| it.contains("exit status"))
            .then_some(())
    });
    first.signal_host("TERM");
    first.spawn("up");
    first.ready();
    members(&first, 3);
    assert!(first.log("host").contains("enters as a new member"));
    guard::ready(cluster, 3);
}

pub fn control_planes_leave(cluster: &Cluster) {
    let [first, second, third, worker] = [0, 1, 2, 3].map(|number| cluster.machine(number));
    // One that is gone for good is taken out by deleting its Node.
    third.cut_power();
    eventually("the Node's deletion", || {
        cluster
            .kubectl_command()
            .args(["delete", "node", "node2", "--ignore-not-found"])
            .run()
            .status
            .success()
            .then_some(())
    });
    members(&first, 2);
    eventually("the first to know", || {
        (first.status()["controlPlanes"].items().len() == 2).then_some(())
    });

    first.plimsoll("down").success();
    members(&second, 1);
    first.sh(&format!("test -d {DATA}/etcd/member"));
    assert!(
        first
            .plimsoll("up")
            .failure()
            .contains("has left its cluster")
    );
    eventually("the worker to know", || {
        (worker.status()["controlPlanes"] == json!([second.address])).then_some(())
    });
    cluster
        .api
        .history("/api/v1/nodes")
        .wait_all("the Node to go", |nodes| nodes.len() == 2);
    guard::ready(cluster, 1);
    if long() {
        first.spawn(
            second
                .plimsoll("token --control-plane")
                .success()
                .trim_start_matches("plimsoll "),
        );
        first.ready();
        members(&second, 2);
        guard::ready(cluster, 2);
    }
}
