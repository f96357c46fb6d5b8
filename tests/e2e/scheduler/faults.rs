//! The scheduler with the API server away, its connections cut or silent, and a rival for its
//! Lease.

use std::time::Duration;

use super::stage::*;
use crate::faults::slow_link::{API_SERVER, SlowLink};
use crate::harness::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

fn election(lease: u32, deadline: u32) -> Value {
    let [lease, deadline] = [lease, deadline].map(|seconds| format!("{seconds}s"));
    json!({"leaderElection": {"leaderElect": true, "leaseDuration": lease, "renewDeadline": deadline, "retryPeriod": "500ms"}})
}

/// A link to the API server, and the fields that make the scheduler use it.
fn link(stage: &Stage) -> (SlowLink, Value) {
    let (link, folder) = (
        SlowLink::open(stage.sandbox, Duration::ZERO),
        stage.sandbox.folder.join("config"),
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
fn said(stage: &Stage, words: &str) -> usize {
    stage.sandbox.log("scheduler").matches(words).count()
}

/// 55587. An API server that has restarted can't resume a watch from before.
pub fn a_relist_frees_the_room_of_a_deleted_pod(stage: &Stage) {
    let (link, linked) = link(stage);
    stage.configure(linked);
    stage.add_nodes([node("a", "1")]);
    assert_eq!(stage.place(sized("tenant", "1")), "a");
    stage.add(sized("heir", "1"));
    stage.waits("heir", "Insufficient cpu");
    link.cut(true);
    stage.remove(&stage.ns.path("pods/tenant"));
    stage.sandbox.kill("apiserver");
    stage.sandbox.start("apiserver");
    link.cut(false);
    assert_eq!(stage.bound("heir"), "a");
}

/// 49260.
pub fn an_outage_makes_a_follower_that_leads_again(stage: &Stage) {
    stage.configure(election(6, 4));
    stage.add_nodes([node("a", "1")]);
    // The first term has then begun. With this pod, the next one's first line is no repeat, which
    // would be held back.
    stage.add(sized("giant", "2"));
    stage.waits("giant", "Insufficient cpu");
    let (pid, terms, losses) = (
        stage.sandbox.pid("scheduler"),
        said(stage, "scheduling: "),
        said(stage, "no longer leading"),
    );
    stage.sandbox.kill("apiserver");
    eventually("the end of the term", || {
        (said(stage, "no longer leading") > losses).then_some(())
    });
    stage.sandbox.start("apiserver");
    assert_eq!(stage.place(idle_pod("after")), "a");
    assert_eq!(stage.sandbox.pid("scheduler"), pid);
    eventually("it to list everything again", || {
        (said(stage, "scheduling: ") > terms).then_some(())
    });
}

/// The leader wakes with a stale picture, in which the node is empty, and with pods to decide on.
pub fn a_frozen_leader_is_replaced_and_follows(stage: &Stage) {
    stage.add_nodes([node("a", "1")]);
    let (pid, losses) = (
        stage.sandbox.pid("scheduler"),
        said(stage, "no longer leading"),
    );
    let signal = |signal| {
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
            .unwrap()
    };
    let first = holder(&stage.api.get(&format!("{LEASES}/kube-scheduler"))).to_owned();
    signal(rustix::process::Signal::STOP);
    stage.add(sized("humble", "1"));
    stage.add(sized("proud", "1").spec(json!({"priorityClassName": "system-node-critical"})));
    let rival = stage.start_another(&format!(
        "--config {} --secure-port 0",
        stage.config_file().display()
    ));
    assert_eq!(stage.bound("proud"), "a");
    signal(rustix::process::Signal::CONT);
    eventually("the old leader to notice", || {
        (said(stage, "no longer leading") > losses).then_some(())
    });
    let lease = stage.api.history_of(LEASES, "kube-scheduler");
    assert_ne!(holder(&lease.versions()[0]), first);

    stage.sandbox.sh(&format!("kill {rival}"));
    lease.wait("the rival to hand the Lease back", |lease| {
        holder(lease).is_empty()
    });
    lease.wait("the first to lead again", |lease| holder(lease) == first);
    assert_eq!(stage.place(idle_pod("after")), "a");
    assert_eq!(node_of(&stage.ns.pod("humble")), "");
}

/// 48638.
pub fn silent_connections_are_redialled(stage: &Stage) {
    let (link, linked) = link(stage);
    stage.configure(linked.with(election(15, 10)));
    stage.add_nodes([node("a", "1")]);
    let losses = said(stage, "no longer leading");
    link.silence();
    assert_eq!(stage.place(idle_pod("after")), "a");
    assert_eq!(said(stage, "no longer leading"), losses);
}
