//! Disk thresholds, with the node's files and its images each on a small tmpfs.

use std::time::Duration;

use super::node::{TestNode, ThresholdKind, amount_in_message, bound};
use super::pids;
use crate::harness::*;

const BYTES: (&str, &str) = ("nodefs.available", "50%");
const INODES: (&str, &str) = ("nodefs.inodesFree", "2000");
const UNUSED: &str = "plimsoll.local/unused:1";
const LARGE: &str = "plimsoll.local/large:1";
/// The default of `imageMinimumGCAge`.
const MINIMUM_AGE: Duration = Duration::from_secs(120);
const RUNTIME: &str = "/run/plimsoll/containerd";

pub fn start_small_node() -> TestNode {
    let sandbox = Sandbox::builder().start();
    shrink_file_systems(&sandbox);
    let config = pids::reserve_all_but_200(&sandbox);
    let mut node = TestNode::new(sandbox, config);
    node.add_bystanders(1);
    node
}

pub fn use_hard_thresholds(node: &TestNode) {
    node.configure(ThresholdKind::Hard.thresholds(&[BYTES, INODES, pids::PIDS]));
}

pub fn use_soft_thresholds(node: &TestNode) {
    node.configure(ThresholdKind::Soft.thresholds(&[BYTES, INODES, pids::PIDS]));
}

/// Moves the node's files and its images to a small tmpfs each, and leaves the agent stopped.
fn shrink_file_systems(sandbox: &Sandbox) {
    sandbox.stop("node");
    sandbox.stop("containerd");
    for (folder, size) in [("/var/lib/kubelet", "96m"), (RUNTIME, "128m")] {
        sandbox.sh(&format!(
            "copy=$(mktemp -d -p /run); cp -a {folder}/. $copy
            mount -t tmpfs -o size={size},nr_inodes=4000 tmpfs {folder}; cp -a $copy/. {folder}; \
             rm -r $copy"
        ));
    }
    sandbox.start("containerd");
    sandbox.load(&Image::new(UNUSED).file("ballast", vec![1; 8 << 20]));
    sandbox.load(&Image::new(LARGE).file("ballast", vec![2; 6 << 20]));
}

fn with_volume(name: &str, script: &str) -> Value {
    bound(name, script).volume("data", json!({"emptyDir": {}}))
}

/// The free space of a folder's file system, in MiB.
fn available(sandbox: &Sandbox, folder: &str) -> u64 {
    let disk = rustix::fs::statvfs(sandbox.path(folder)).unwrap();
    (disk.f_bavail * disk.f_frsize) >> 20
}

pub fn a_hard_threshold_frees_bytes(node: &TestNode) {
    bytes_are_freed(node, ThresholdKind::Hard);
}

pub fn a_soft_threshold_frees_bytes(node: &TestNode) {
    bytes_are_freed(node, ThresholdKind::Soft);
}

/// The larger pod stays, since it is within its request.
fn bytes_are_freed(node: &TestNode, kind: ThresholdKind) {
    let ns = &node.ns;
    let name = kind.name("writer");
    let within = with_volume(
        "within",
        "dd if=/dev/zero of=/data/file bs=1M count=30; touch /tmp/done",
    );
    let within =
        ns.run(within.main(json!({"resources": {"requests": {"ephemeral-storage": "35Mi"}}})));
    ns.until("within", "test -e /tmp/done");
    let words = [
        "low on resource: ephemeral-storage. Threshold quantity: 48Mi,",
        "nodefs.available",
        kind.words(),
    ];
    let writer = with_volume(&name, "dd if=/dev/zero of=/data/file bs=1M count=25");
    let pod = node.expect_eviction("DiskPressure", &name, &words, || ns.create([writer]));
    assert!(amount_in_message(&pod, "was using ") > 15 << 20);
    node.assert_spared(&[&within]);
    assert!(available(ns.sandbox, "/var/lib/kubelet") > 60);
    ns.delete("within");
}

/// The usual ranking would evict the other pod, since only that one is above its request.
pub fn a_pod_over_its_own_limit_goes_alone(node: &TestNode) {
    let ns = &node.ns;
    let other = ns.run(with_volume(
        "other",
        "dd if=/dev/zero of=/data/file bs=1M count=20; touch /tmp/done",
    ));
    ns.until("other", "test -e /tmp/done");
    let over = bound(
        "over",
        "dd if=/dev/zero of=/data/file bs=35M count=1; sleep 99999",
    )
    .volume("data", json!({"emptyDir": {"sizeLimit": "30Mi"}}))
    .main(json!({"resources": {"requests": {"ephemeral-storage": "40Mi"}}}));
    let history = node.history();
    ns.create([over]);
    history.wait("DiskPressure", |node| node.is("DiskPressure"));
    node.wait_for_eviction("over", &["exceeds the limit"]);
    node.assert_spared(&[&other]);
    ns.delete("other");
}

pub fn a_hard_threshold_frees_inodes(node: &TestNode) {
    inodes_are_freed(node, ThresholdKind::Hard);
}

pub fn a_soft_threshold_frees_inodes(node: &TestNode) {
    inodes_are_freed(node, ThresholdKind::Soft);
}

fn inodes_are_freed(node: &TestNode, kind: ThresholdKind) {
    let name = kind.name("toucher");
    let words = [
        "low on resource: inodes. Threshold quantity: 2000,",
        "nodefs.inodesFree",
        kind.words(),
    ];
    let toucher = with_volume(&name, "cd /data; seq 2500 | xargs touch");
    let pod = node.expect_eviction("DiskPressure", &name, &words, || node.ns.create([toucher]));
    assert!(amount_in_message(&pod, "was using ") > 1500);
    node.assert_spared(&[]);
}

/// Sets a threshold for images, and starts a pod. An agent that has started a pod has listed the
/// images, and their age counts from then. Another scenario can run while they age.
pub fn let_the_images_age(node: &TestNode) {
    let ns = &node.ns;
    let settings = json!({"evictionPressureTransitionPeriod": "1h"});
    node.configure(
        ThresholdKind::Hard
            .thresholds(&[("imagefs.available", "32Mi")])
            .with(settings),
    );
    ns.run(
        bound("large", "dd if=/dev/zero of=/tmp/file bs=1M count=1").main(json!({"image": LARGE})),
    );
}

pub fn dead_containers_and_unused_images_go_before_a_pod(node: &TestNode) {
    let ns = &node.ns;
    let sandbox = ns.sandbox;
    // The API's times are rounded down to whole seconds.
    let ready_since = ns.pod("large").condition("Ready")["lastTransitionTime"].time();
    let old_enough = ready_since + MINIMUM_AGE + Duration::from_secs(1);
    eventually_within(2 * MINIMUM_AGE, "the images to be old enough", || {
        (jiff::Timestamp::now() > old_enough).then_some(())
    });

    let finished = one_shot("finished", "dd if=/dev/zero of=/tmp/file bs=1M count=12")
        .spec(json!({"nodeName": NODE}));
    ns.create([finished, bound("filler", "")]);
    let finished = ns.ended("finished");
    let filler = ns.ready("filler");
    let has_image = |name| sandbox.sh("ctr -n k8s.io images list -q").contains(name);
    let containers = |pod: &Value| sandbox.runtime_containers("io.kubernetes.pod.uid", pod.uid());
    let fill = || {
        let count = available(sandbox, RUNTIME) - 30;
        ns.try_exec(
            "filler",
            &format!("dd if=/dev/zero bs=1M count={count} >>/tmp/file"),
        );
    };
    let relieved = |least| {
        eventually("room for images", || {
            (available(sandbox, RUNTIME) >= least).then_some(())
        })
    };

    fill();
    relieved(40);
    assert!(
        !containers(&finished)
            .iter()
            .any(|id| id == finished.container_id("main"))
            && has_image(UNUSED)
    );
    assert_eq!(ns.pod("finished")["status"], finished["status"]);
    fill();
    relieved(36);
    assert!(!has_image(UNUSED));
    assert_eq!(ns.pod("filler")["status"], filler["status"]);

    // No pod at all is let in under disk pressure.
    ns.create([bound("refused", "").main(json!({"resources": {"requests": {"memory": "8Mi"}}}))]);
    node.wait_for_eviction("refused", &["The node had condition: [DiskPressure]"]);

    fill();
    let pod = node.wait_for_eviction(
        "filler",
        &[
            "Threshold quantity: 32Mi",
            "imagefs.available (hard threshold)",
        ],
    );
    assert!(amount_in_message(&pod, "was using ") > 40 << 20);
    relieved(75);

    // Evicting this pod frees too little. Its image must be deleted at once too, though it was in
    // use a moment ago.
    let count = available(sandbox, RUNTIME) - 26;
    sandbox.sh(&format!(
        "dd if=/dev/zero of={RUNTIME}/ballast bs=1M count={count}"
    ));
    node.wait_for_eviction("large", &["imagefs.available (hard threshold)"]);
    relieved(32);
    assert!(!has_image(LARGE));
    node.configure(json!({}));
    node.assert_spared(&[]);
}
