//! From etcd 3.4 and containerd 1.6, on which our first release ran, to today's.

use super::super::keys::etcdctl;
use super::super::machine::{Cluster, DATA, Machine};
use super::{
    assert_says, assert_still_running, containers, programs_of, refused_start, refused_start_after,
};
use crate::harness::*;

pub fn earlier_programs() -> ToolsFolder {
    ToolsFolder::default()
        .with("etcd-3.4")
        .with("containerd-1.6")
}

pub fn three_members_move_on_one_at_a_time(cluster: &Cluster) {
    assert!(
        long(),
        "only with PLIMSOLL_TEST_LONG=1 does the cluster begin on the earlier programs"
    );
    move_on(cluster);
}

pub fn etcd_and_containerd_move_on_and_pods_keep_running(cluster: &Cluster) {
    move_on(cluster);
}

fn move_on(cluster: &Cluster) {
    let ns = cluster.namespace();
    let first = cluster.machine(0);
    let here = |pod: Value| pod.spec(first.node_selector());
    ns.run(here(idle_pod("steady")));
    ns.run(here(pod(
        "crasher",
        "until rm /tmp/go 2>/dev/null; do sleep 0.2; done; exit 7",
    )));
    ns.kubectl(&[
        "create",
        "configmap",
        "kept",
        "--from-literal=word=from-before",
    ]);
    let warnings = eventually("the node to report", || {
        Some(first.status()).filter(|status| programs_of(status, "node0")["etcd"].is_string())
    });
    assert_says(
        &warnings["warnings"].to_string(),
        "can lose events of a watch",
    );
    let before = containers(cluster);

    cluster.tools().take_defaults();
    for machine in cluster.machines() {
        // This is harsher on the data than a stop, and the machine starts the service again.
        machine.signal_host("KILL");
        let programs = eventually("the new versions", || {
            let programs = programs_of(&machine.ready(), &machine.name);
            Some(programs).filter(|now| now["containerd"].as_str() >= Some("2."))
        });
        if programs["etcd"].is_string() {
            assert!(programs["etcd"].text().starts_with("3.5."), "{programs}");
            assert_snapshot_holds(&machine, "from-before");
        }
    }
    assert_still_running(cluster, &before);
    assert_eq!(
        ns.kubectl(&["get", "configmap/kept", "-o=jsonpath={.data.word}"]),
        "from-before"
    );

    // The earlier containerd's shim serves its pod on.
    ns.exec("crasher", "touch /tmp/go");
    let pod = ns.wait("crasher", "its restart", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    assert_eq!(
        pod.container("main")["lastState"]["terminated"]["exitCode"],
        7
    );

    // An exit there is kept while containerd is away, too.
    let pid = first.sh(&format!(
        "ctr -n k8s.io tasks list | awk '/^{}/ {{ print $2 }}'",
        pod.container_id("main")
    ));
    cluster.stop("containerd");
    first.sh(&format!(
        "touch /proc/{pid}/root/tmp/go; while [ -e /proc/{pid} ]; do sleep 0.05; done"
    ));
    cluster.start("containerd");
    let pod = ns.wait("crasher", "its second end", |now| {
        now.container("main")["lastState"]["terminated"]["containerID"]
            == pod.container("main")["containerID"]
    });
    assert_eq!(
        pod.container("main")["lastState"]["terminated"]["exitCode"],
        7
    );

    eventually("etcd to convert its data", || {
        let versions =
            first.sh("curl -s http://127.0.0.1:2381/metrics | grep ^etcd_cluster_version");
        versions.contains(r#"="3.5"} 1"#).then_some(())
    });
    // etcd has then written the version to its file.
    etcdctl(
        &first,
        "snapshot save /run/flush >/dev/null 2>&1; rm /run/flush",
    );
    let refusal = refused_start(&first, &earlier_programs(), "");
    assert_says(&refusal, "is a downgrade: the data is of etcd 3.5");
    // A folder of the first release has no record of its Kubernetes.
    let forget = r#"sed -i 's/"kubernetes"/"forgotten"/' cluster.json"#;
    let refusal = refused_start_after(&first, forget, &ToolsFolder::default(), "--kubernetes 1.33");
    assert_says(&refusal, "is a downgrade from 1.34");
    assert_eq!(first.status()["warnings"], json!([]));
    ns.kubectl(&["delete", "pods", "--all"]);
}

/// Restores the snapshot from before the move into a spare folder, and reads it with etcd.
fn assert_snapshot_holds(machine: &Machine, words: &str) {
    let file = format!("{DATA}/snapshots/before-etcd-3.5.tar");
    assert_eq!(machine.status()["snapshots"], json!([file]));
    let restore = format!("snapshot restore {file} --data-dir /run/trial");
    machine.plimsoll(&restore).success();
    let script = "ip link set lo up; etcd --data-dir /run/trial/etcd 2>/dev/null &
        etcdctl --command-timeout=60s get --prefix /registry/configmaps/ | grep -a -A1 word
        kill $!; wait; rm -r /run/trial";
    let read = machine
        .command(&["unshare", "--net", "sh", "-c", script])
        .run();
    assert_says(&read.stdout, words);
}
