//! A thrashing cache, in the same small cgroup, with files on a real disk. No threshold is met
//! here.

use super::{
    memory::hold,
    node::{TestNode, bound},
};
use crate::harness::*;

/// A script that reads 60 files of 4 MiB at random, each often enough to count as in use. On a fast
/// disk it takes several readers to stall a pod. Where no stalls are needed, one that pauses spares
/// other tests' CPU.
fn churn(has_psi: bool) -> String {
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

/// Starts the pods. Without `stalls`, the kernel then stops keeping pressure stall figures for any
/// pod.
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
    let (ns, history) = (&node.ns, node.history());
    let confined = on_disk("confined", &churn(has_psi))
        .main(json!({"resources": {"limits": {"memory": "64Mi"}}}));
    let [confined, streamer] = run(ns, [confined, on_disk("streamer", "")], has_psi);
    // 16 seconds, for longer than it takes to find thrashing, and twice the size of the cgroup.
    let stream = "dd if=/dev/zero of=/data/file bs=1M count=800 conv=fsync 2>/dev/null
        for i in $(seq 0 79); do dd if=/data/file bs=1M count=10 skip=${i}0 2>/dev/null; sleep \
                  0.2; done | wc -c";
    assert_eq!(ns.exec("streamer", stream), (800 << 20).to_string());
    let refaults = "cat /sys/fs/cgroup/memory.stat /sys/fs/cgroup/memory/memory.stat 2>/dev/null |
        awk '/^(total_pgpgin|workingset_refault_file) / { print $2; exit }'";
    // It reads on meanwhile, at the disk's pace.
    eventually("the confined pod to have read 400 MiB", || {
        let pages: u64 = ns.exec("confined", refaults).parse().unwrap();
        (pages * 4096 > 400 << 20).then_some(())
    });
    node.spared(&[&confined, &streamer]);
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
        "pressure stall figures are off"
    };
    let mut reader = Value::Null;
    node.relieves(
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
    node.spared(&[&reader]);
    node.ns.kubectl(&["delete", "pod", "squeezer", "churner"]);
}
