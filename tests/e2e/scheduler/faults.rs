//! The scheduler with the API server away, its connections cut or silent, and a rival for its
//! Lease.

use std::time::Duration;

use super::cluster::*;
use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

fn election(lease: u32, deadline: u32) -> Value {
    let [lease, deadline] = [lease, deadline].map(|seconds| format!("{seconds}s"));
    json!({
        "leaderElection": {
            "leaderElect": true,
            "leaseDuration": lease,
            "renewDeadline": deadline,
            "retryPeriod": "500ms",
        },
    })
}

/// A link to the API server, and the fields that make the scheduler use it.
fn link(cluster: &SchedulerCluster) -> (SlowLink, Value) {
    let link = SlowLink::open(cluster.sandbox, Duration::ZERO);
    let folder = cluster.sandbox.folder.join("config");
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
fn times_logged(cluster: &SchedulerCluster, words: &str) -> usize {
    cluster.sandbox.log("scheduler").matches(words).count()
}

/// An API server that has restarted can't resume an earlier watch. See kubernetes/kubernetes#55587.
pub fn a_relist_frees_the_room_of_a_deleted_pod(cluster: &SchedulerCluster) {
    let (link, linked) = link(cluster);
    cluster.configure(linked);
    cluster.add_nodes([node("a", "1")]);
    assert_eq!(cluster.place(sized("occupant", "1")), "a");
    cluster.add(sized("successor", "1"));
    cluster.wait_for_message("successor", "Insufficient cpu");
    link.cut(true);
    cluster.remove(&cluster.ns.path("pods/occupant"));
    cluster.sandbox.kill("apiserver");
    cluster.sandbox.start("apiserver");
    link.cut(false);
    assert_eq!(cluster.bound("successor"), "a");
}

/// See kubernetes/kubernetes#49260.
pub fn an_outage_makes_a_follower_that_leads_again(cluster: &SchedulerCluster) {
    cluster.configure(election(6, 4));
    cluster.add_nodes([node("a", "1")]);
    // Once this pod has been tried, the scheduler is leading. The pod also changes the first line
    // that the scheduler logs when it leads again, which would otherwise be folded as a repeat.
    cluster.add(sized("giant", "2"));
    cluster.wait_for_message("giant", "Insufficient cpu");
    let pid = cluster.sandbox.pid("scheduler");
    let starts = times_logged(cluster, "scheduling: ");
    let losses = times_logged(cluster, "no longer leading");
    cluster.sandbox.kill("apiserver");
    eventually("the loss of the Lease", || {
        (times_logged(cluster, "no longer leading") > losses).then_some(())
    });
    cluster.sandbox.start("apiserver");
    assert_eq!(cluster.place(idle_pod("after")), "a");
    assert_eq!(cluster.sandbox.pid("scheduler"), pid);
    eventually("it to list everything again", || {
        (times_logged(cluster, "scheduling: ") > starts).then_some(())
    });
}

/// The leader wakes with pods to schedule and with a stale cache, in which the node is empty.
pub fn a_frozen_leader_is_replaced_and_follows(cluster: &SchedulerCluster) {
    cluster.add_nodes([node("a", "1")]);
    let losses = times_logged(cluster, "no longer leading");

    let first = holder(&cluster.api.get(&format!("{LEASES}/kube-scheduler"))).to_owned();
    let frozen = cluster.sandbox.freeze("scheduler");
    cluster.add(sized("humble", "1"));
    cluster.add(sized("proud", "1").spec(json!({"priorityClassName": "system-node-critical"})));
    let rival = cluster.start_another(&format!(
        "--config {} --secure-port 0",
        cluster.config_file().display()
    ));
    assert_eq!(cluster.bound("proud"), "a");
    drop(frozen);
    eventually("the old leader to notice", || {
        (times_logged(cluster, "no longer leading") > losses).then_some(())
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

/// See kubernetes/kubernetes#48638.
pub fn silent_connections_are_redialled(cluster: &SchedulerCluster) {
    let (link, linked) = link(cluster);
    cluster.configure(linked.with(election(15, 10)));
    cluster.add_nodes([node("a", "1")]);
    let losses = times_logged(cluster, "no longer leading");
    link.silence();
    assert_eq!(cluster.place(idle_pod("after")), "a");
    assert_eq!(times_logged(cluster, "no longer leading"), losses);
}
