//! The manifest in `deploy/`, with the rights that it grants and no more.

use crate::harness::validation::{STRICT, is_refused_write};
use crate::harness::*;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/scheduler.yaml");

#[test]
fn it_runs_as_a_second_scheduler_under_its_own_name() {
    let ns = Namespace::shared();
    let sandbox = ns.sandbox;
    ns.create([idle_pod("guest").spec(json!({"schedulerName": "plimsoll"}))]);
    sandbox.kubectl(&["apply", "--validate=strict", "-f", MANIFEST]);
    // There is no image with the binary in it, so the pod mounts the node's binary and libraries.
    let mounted = [
        ("binary", binary(), "/usr/local/bin/plimsoll"),
        ("lib", "/lib", "/lib"),
        ("lib64", "/lib64", "/lib64"),
    ];
    let mounted = mounted
        .into_iter()
        .filter(|(_, path, _)| std::path::Path::new(path).exists());
    let (volumes, mounts): (Vec<_>, Vec<_>) = mounted
        .map(|(name, path, at)| {
            (
                json!({"name": name, "hostPath": {"path": path}}),
                json!({"name": name, "mountPath": at, "readOnly": true}),
            )
        })
        .unzip();
    let env = json!([{"name": STRICT[0], "value": STRICT[1]}]);
    let container =
        json!({"name": "scheduler", "image": BUSYBOX, "env": env, "volumeMounts": mounts});
    let spec = json!({"volumes": volumes, "containers": [container]});
    let patch = json!({"spec": {"template": {"spec": spec}}}).to_string();
    let deployed = |args: &[&str]| sandbox.kubectl(&[&["--namespace=kube-system"], args].concat());
    deployed(&["patch", "deployment/plimsoll-scheduler", "-p", &patch]);
    deployed(&["rollout", "status", "deployment/plimsoll-scheduler"]);

    ns.ready("guest");
    assert_eq!(
        ns.event("guest", "Scheduled", "Successfully assigned")["reportingComponent"],
        "plimsoll"
    );
    ns.create([super::cluster::sized("giant", "1000").spec(json!({"schedulerName": "plimsoll"}))]);
    ns.event("giant", "FailedScheduling", "Insufficient cpu");
    let pods = deployed(&[
        "get",
        "pods",
        "-l=app.kubernetes.io/name=plimsoll-scheduler",
        "--field-selector=status.phase=Running",
        "-o=name",
    ]);
    let logs: String = pods.lines().map(|pod| deployed(&["logs", pod])).collect();
    assert!(
        logs.contains("leading as") && logs.contains("following") && !logs.contains("forbidden"),
        "{logs}"
    );
    assert!(!logs.lines().any(is_refused_write), "{logs}");
    sandbox.kubectl(&["delete", "--wait=false", "-f", MANIFEST]);
}
