//! User namespaces across a restart of the agent, and a change of agents.

use crate::{
    faults::baseline::Baseline,
    harness::*,
    newer_fields::user_namespaces::{isolated, record_of, root_of},
};

/// A pod with a user namespace and an image volume, whose container ends when `/end` appears in it.
fn restartable(name: &str) -> Value {
    let script = "trap 'exit 0' TERM; until [ -e /end ]; do sleep 0.1; done";
    let image = json!({"image": {"reference": BUSYBOX}});
    isolated(name)
        .main(container("main", script))
        .volume("data", image)
}

/// Makes the container restart, and checks that the new one has the IDs of the old.
#[track_caller]
fn assert_restarts_with_its_ids(ns: &Namespace, pod: &Value) {
    let root = root_of(ns.sandbox, pod);
    let pid = ns.sandbox.container_pid(pod.container_id("main"));
    let as_root = format!("nsenter --target {pid} --user --mount touch /end");
    ns.sandbox.sh(&as_root);
    let restarted = ns.wait(pod.name(), "the restart", |now| {
        now.restarts("main") == 1 && now.is_running("main")
    });
    assert_eq!(root_of(ns.sandbox, &restarted), root);
}

pub fn ours_a_pods_ids_are_recovered_from_the_runtime_alone(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let pod = ns.run(restartable("app"));
    let record = record_of(&pod);
    let read = || std::fs::read_to_string(sandbox.path(&record)).ok();
    let written = read().unwrap();
    sandbox.kill("node");
    sandbox.sh(&format!("rm {record}"));
    sandbox.start("node");
    assert_eq!(eventually("kubelet's file", read), written);
    assert_restarts_with_its_ids(&ns, &pod);
    assert_eq!(ns.exec("app", "stat -c %u:%g /data/bin/busybox"), "0:0");
}

pub fn ours_kubelet_and_we_take_over_each_others_user_namespaces(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    // kubelet is to restart this one, and does nothing like our `MappedImages`.
    let plain = restartable("ours").main(json!({"volumeMounts": null}));
    let ours = ns.run(plain.spec(json!({"volumes": null})));
    let gates = json!({"featureGates": {"ImageVolume": true}});
    sandbox.set_node_config(gates);
    sandbox.switch_agent(Agent::Kubelet);
    let kubelets = ns.run(restartable("kubelets"));
    assert_restarts_with_its_ids(&ns, &ours);
    ns.ready("ours");
    let taken = Baseline::record(&ns, &["ours"]);

    sandbox.set_node_config(json!({}));
    sandbox.switch_agent(Agent::Ours);
    assert_restarts_with_its_ids(&ns, &kubelets);
    taken.assert_same_containers();
}
