//! Control-plane nodes that leave etcd's membership, or enter it anew. node3 is the worker.

use super::guard;
use super::machine::{Cluster, DATA, Machine, restarts};
use crate::harness::*;

/// Waits until etcd has this many members, all healthy and voting.
fn wait_for_members(machine: &Machine, count: usize) {
    eventually(&format!("{count} healthy members"), || {
        let status = machine.status();
        let is_well = |member: &Value| member["healthy"] == true && member["learner"] == false;
        (status["members"].items().len() == count && status["members"].items().iter().all(is_well))
            .then_some(())
    });
}

/// A node without etcd's data joins as a new member. That holds for the first node too, which must
/// never start a second cluster beside the others.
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
    wait_for_members(&first, 3);
    assert!(first.log("host").contains("enters as a new member"));
    guard::wait_for_guards(cluster, 3);
}

pub fn control_planes_leave(cluster: &Cluster) {
    let [first, second, third, worker] = [0, 1, 2, 3].map(|number| cluster.machine(number));
    // A node that is gone for good is removed by deleting its Node.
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
    wait_for_members(&first, 2);
    eventually("the first to know", || {
        (first.status()["controlPlanes"].items().len() == 2).then_some(())
    });

    first.plimsoll("down").success();
    wait_for_members(&second, 1);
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
    guard::wait_for_guards(cluster, 1);
    if long() {
        first.spawn(
            second
                .plimsoll("token --control-plane")
                .success()
                .trim_start_matches("plimsoll "),
        );
        first.ready();
        wait_for_members(&second, 2);
        guard::wait_for_guards(cluster, 2);
    }
}
