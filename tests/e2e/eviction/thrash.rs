//! Eviction when the page cache thrashes, although no threshold is met. The agent detects that from
//! pressure stall information (PSI), or else from refaults. The files are on a real disk.

use super::{
    memory::hold,
    node::{TestNode, bound},
};
use crate::harness::*;

/// A script that reads 60 files of 4 MiB at random, each often enough to count as in use. On a fast
/// disk it takes several readers to stall a pod. Without PSI no stall is needed, and one reader
/// that pauses leaves the CPUs to other tests.
pub fn churn(has_psi: bool) -> String {
    let (readers, pause) = if has_psi { (6, "") } else { (1, "sleep 0.1") };
    format!(
        "cd /data; for i in `seq 0 59`; do dd if=/dev/zero of=$i bs=1M count=4 conv=fsync \
         2>/dev/null; done
        for reader in `seq {readers}`; do
            RANDOM=$reader
            while :; do
                files=; for i in `seq 20`; do file=$((RANDOM % 60)); files=\"$files $file $file\"; \
         done
                cat $files >/dev/null; {pause}
            done &
        done"
    )
}

fn on_disk(name: &str, script: &str) -> Value {
    // `$$` is how a manifest spells `$`.
    bound(name, &script.replace('$', "$$")).volume("data", json!({"emptyDir": {}}))
}

pub fn with_psi_harmless_reading_evicts_no_one(node: &TestNode) {
    assert_has_psi(node);
    harmless_reading_evicts_no_one(node, true);
}

pub fn with_psi_the_pod_that_squeezes_the_cache_goes(node: &TestNode) {
    assert_has_psi(node);
    the_pod_that_squeezes_the_cache_goes(node, true);
}

pub fn without_psi_harmless_reading_evicts_no_one(node: &TestNode) {
    harmless_reading_evicts_no_one(node, false);
}

pub fn without_psi_the_pod_that_squeezes_the_cache_goes(node: &TestNode) {
    the_pod_that_squeezes_the_cache_goes(node, false);
}

fn assert_has_psi(node: &TestNode) {
    let script = "cd /sys/fs/cgroup; cat memory.pressure unified/memory.pressure 2>&- || true";
    assert!(
        !node.ns.sandbox.sh(script).is_empty(),
        "this test needs pressure stall information in cgroups. Boot with psi=1 and with cgroup v2 \
         or the hybrid layout, or leave it out with `--skip with_psi`"
    );
}

/// Starts the pods. Unless `has_psi`, it then turns PSI off in every pod's cgroup.
fn run(ns: &Namespace, pods: [Value; 2], has_psi: bool) -> [Value; 2] {
    ns.create(pods.clone());
    let pods = pods.map(|pod| ns.ready(pod.name()));
    if !has_psi {
        let groups = "/sys/fs/cgroup/kubepods/*/pod* /sys/fs/cgroup/unified/kubepods/*/pod*";
        ns.sandbox.sh(&format!(
            "for g in {groups}; do [ ! -e $g/memory.pressure ] || echo 0 >$g/cgroup.pressure; done"
        ));
    }
    pods
}

/// One pod thrashes within its own limit, while another fills the cgroup with a file that it wrote
/// and reads once.
fn harmless_reading_evicts_no_one(node: &TestNode, has_psi: bool) {
    let ns = &node.ns;
    let history = node.history();
    let confined = on_disk("confined", &churn(has_psi))
        .main(json!({"resources": {"limits": {"memory": "64Mi"}}}));
    let [confined, streamer] = run(ns, [confined, on_disk("streamer", "")], has_psi);
    // This reads twice the size of the cgroup in 16 seconds, which is longer than the agent takes
    // to detect thrashing.
    let stream = "dd if=/dev/zero of=/data/file bs=1M count=800 conv=fsync 2>/dev/null
        for i in $(seq 0 79); do dd if=/data/file bs=1M count=10 skip=${i}0 2>/dev/null; sleep \
                  0.2; done | wc -c";
    assert_eq!(ns.exec("streamer", stream), (800 << 20).to_string());
    let refaults = "cat /sys/fs/cgroup/memory.stat /sys/fs/cgroup/memory/memory.stat 2>/dev/null |
        awk '/^(total_pgpgin|workingset_refault_file) / { print $2; exit }'";
    // The confined pod goes on reading, as fast as the disk allows.
    eventually("the confined pod to have read 400 MiB", || {
        let pages: u64 = ns.exec("confined", refaults).parse().unwrap();
        (pages * 4096 > 400 << 20).then_some(())
    });
    node.assert_spared(&[&confined, &streamer]);
    assert!(
        history
            .versions()
            .iter()
            .all(|node| !node.is("MemoryPressure"))
    );
    ns.kubectl(&["delete", "pod", "confined", "streamer"]);
}

fn the_pod_that_squeezes_the_cache_goes(node: &TestNode, has_psi: bool) {
    let evidence = if has_psi {
        "a pod waited for memory"
    } else {
        "pressure stall information (PSI) is unavailable"
    };
    let mut reader = Value::Null;
    node.expect_eviction(
        "MemoryPressure",
        "squeezer",
        &["Its cache was thrashing", evidence, "of the pods' 384Mi"],
        || {
            [_, reader] = run(
                &node.ns,
                [
                    bound("squeezer", &hold(250)),
                    on_disk("churner", &churn(has_psi)),
                ],
                has_psi,
            );
        },
    );
    node.assert_spared(&[&reader]);
    node.ns.kubectl(&["delete", "pod", "squeezer", "churner"]);
}
