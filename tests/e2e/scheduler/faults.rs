//! The scheduler with the API server away, its connections cut or silent, and a rival for its
//! Lease.

use std::time::Duration;

use super::cluster::*;
use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

fn election(lease: u32, deadline: u32) -> Value {
    let [lease, deadline] = [lease, deadline].map(|seconds| format!("{seconds}s"));
    json!({"leaderElection": {"leaderElect": true, "leaseDuration": lease, "renewDeadline": deadline, "retryPeriod": "500ms"}})
}

/// A link to the API server, and the fields that make the scheduler use it.
fn link(cluster: &SchedulerCluster) -> (SlowLink, Value) {
    let (link, folder) = (
        SlowLink::open(cluster.sandbox, Duration::ZERO),
        cluster.sandbox.folder.join("config"),
    );
    let direct = std::fs::read_to_string(folder.join("scheduler.kubeconfig")).unwrap();
    std::fs::write(
        folder.join("linked.kubeconfig"),
        direct.replace(API_SERVER, &link.address()),
    )
    .unwrap();
    (
        link,
        json!({"clientConnection": {"kubeconfig": folder.join("linked.kubeconfig")}}),
    )
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].text()
}

/// How often the scheduler has logged these words.
fn said(cluster: &SchedulerCluster, words: &str) -> usize {
    cluster.sandbox.log("scheduler").matches(words).count()
}

/// 55587. An API server that has restarted can't resume a watch from before.
pub fn a_relist_frees_the_room_of_a_deleted_pod(cluster: &SchedulerCluster) {
    let (link, linked) = link(cluster);
    cluster.configure(linked);
    cluster.add_nodes([node("a", "1")]);
    assert_eq!(cluster.place(sized("tenant", "1")), "a");
    cluster.add(sized("heir", "1"));
    cluster.waits("heir", "Insufficient cpu");
    link.cut(true);
    cluster.remove(&cluster.ns.path("pods/tenant"));
    cluster.sandbox.kill("apiserver");
    cluster.sandbox.start("apiserver");
    link.cut(false);
    assert_eq!(cluster.bound("heir"), "a");
}

/// 49260.
pub fn an_outage_makes_a_follower_that_leads_again(cluster: &SchedulerCluster) {
    cluster.configure(election(6, 4));
    cluster.add_nodes([node("a", "1")]);
    // The first term has then begun. With this pod, the next one's first line is no repeat, which
    // would be held back.
    cluster.add(sized("giant", "2"));
    cluster.waits("giant", "Insufficient cpu");
    let (pid, terms, losses) = (
        cluster.sandbox.pid("scheduler"),
        said(cluster, "scheduling: "),
        said(cluster, "no longer leading"),
    );
    cluster.sandbox.kill("apiserver");
    eventually("the end of the term", || {
        (said(cluster, "no longer leading") > losses).then_some(())
    });
    cluster.sandbox.start("apiserver");
    assert_eq!(cluster.place(idle_pod("after")), "a");
    assert_eq!(cluster.sandbox.pid("scheduler"), pid);
    eventually("it to list everything again", || {
        (said(cluster, "scheduling: ") > terms).then_some(())
    });
}

/// The leader wakes with a stale picture, in which the node is empty, and with pods to decide on.
pub fn a_frozen_leader_is_replaced_and_follows(cluster: &SchedulerCluster) {
    cluster.add_nodes([node("a", "1")]);
    let (pid, losses) = (
        cluster.sandbox.pid("scheduler"),
        said(cluster, "no longer leading"),
    );
    let signal = |signal| {
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
            .unwrap()
    };
    let first = holder(&cluster.api.get(&format!("{LEASES}/kube-scheduler"))).to_owned();
    signal(rustix::process::Signal::STOP);
    cluster.add(sized("humble", "1"));
    cluster.add(sized("proud", "1").spec(json!({"priorityClassName": "system-node-critical"})));
    let rival = cluster.start_another(&format!(
        "--config {} --secure-port 0",
        cluster.config_file().display()
    ));
    assert_eq!(cluster.bound("proud"), "a");
    signal(rustix::process::Signal::CONT);
    eventually("the old leader to notice", || {
        (said(cluster, "no longer leading") > losses).then_some(())
    });
    let lease = cluster.api.history_of(LEASES, "kube-scheduler");
    assert_ne!(holder(&lease.versions()[0]), first);

    cluster.sandbox.sh(&format!("kill {rival}"));
    lease.wait("the rival to hand the Lease back", |lease| {
        holder(lease).is_empty()
    });
    lease.wait("the first to lead again", |lease| holder(lease) == first);
    assert_eq!(cluster.place(idle_pod("after")), "a");
    assert_eq!(node_of(&cluster.ns.pod("humble")), "");
}

/// 48638.
pub fn silent_connections_are_redialled(cluster: &SchedulerCluster) {
    let (link, linked) = link(cluster);
    cluster.configure(linked.with(election(15, 10)));
    cluster.add_nodes([node("a", "1")]);
    let losses = said(cluster, "no longer leading");
    link.silence();
    assert_eq!(cluster.place(idle_pod("after")), "a");
    assert_eq!(said(cluster, "no longer leading"), losses);
}
