//! The Node and its Lease.

use super::support::*;
use crate::harness::*;

#[test]
fn the_node_describes_itself() {
    let sandbox = Sandbox::shared();
    let node = sandbox.node();
    let labels = &node["metadata"]["labels"];
    let status = &node["status"];
    assert_eq!(labels["kubernetes.io/hostname"], NODE);
    assert_eq!(labels["kubernetes.io/os"], "linux");
    assert_eq!(
        labels["kubernetes.io/arch"],
        status["nodeInfo"]["architecture"]
    );

    assert!(node.is("Ready"));
    assert_eq!(node.condition("Ready")["reason"], "KubeletReady");
    for pressure in ["MemoryPressure", "DiskPressure", "PIDPressure"] {
        assert_eq!(node.condition(pressure)["status"], "False", "{pressure}");
    }
    let addresses =
        json!([{"type": "InternalIP", "address": NODE_IP}, {"type": "Hostname", "address": NODE}]);
    assert_eq!(status["addresses"], addresses);
    assert_eq!(status["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10250);

    assert_eq!(status["capacity"]["pods"], "250");
    assert_eq!(
        status["capacity"]["cpu"],
        sandbox.sh("getconf _NPROCESSORS_ONLN")
    );
    assert_eq!(
        status["capacity"]["memory"],
        sandbox.sh("awk '/^MemTotal/ {print $2 \"Ki\"}' /proc/meminfo")
    );
    let info = &status["nodeInfo"];
    assert_eq!(info["kernelVersion"], sandbox.sh("uname -r"));
    assert_eq!(
        info["bootID"],
        sandbox.sh("cat /proc/sys/kernel/random/boot_id")
    );
    assert!(
        info["containerRuntimeVersion"]
            .text()
            .starts_with("containerd://"),
        "{info}"
    );
    assert!(
        info["kubeletVersion"]
            .text()
            .starts_with(&format!("v{}.", plimsoll_model::version::KUBERNETES)),
        "{info}"
    );
    assert_contains(
        &sandbox.kubectl(&["get", "nodes"]),
        &format!("{NODE}   Ready"),
    );

    sandbox.wait_node("its storage and images", |node| {
        let mut names = node["status"]["images"]
            .items()
            .iter()
            .flat_map(|image| image["names"].items());
        names.any(|name| name == BUSYBOX)
            && node["status"]["capacity"]["ephemeral-storage"].is_string()
    });
}

#[test]
fn the_lease_is_renewed() {
    let sandbox = Sandbox::shared();
    let history = sandbox.api.history_of(
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
        NODE,
    );
    let first = history.wait("the lease", |_| true);
    let lease = history.wait("a renewal", |lease| {
        lease["spec"]["renewTime"] != first["spec"]["renewTime"]
    });
    assert_eq!(lease["spec"]["holderIdentity"], NODE);
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 40);
    let owner = &lease["metadata"]["ownerReferences"][0];
    assert_eq!(
        (owner["kind"].text(), owner["uid"].text()),
        ("Node", sandbox.node().uid())
    );
}

#[test]
fn the_node_registers_with_its_settings() {
    let sandbox = Sandbox::builder()
        .node_arg("--node-labels=example.com/rack=r7,topology.kubernetes.io/zone=north")
        .node_arg("--register-with-taints=example.com/slow=yes:PreferNoSchedule")
        .node_config(json!({
            "maxPods": 2,
            "systemReserved": {"cpu": "100m", "memory": "200Mi"},
            "kubeReserved": {"cpu": "50m", "memory": "100Mi"},
            "evictionHard": {"memory.available": "50Mi"},
            "allowedUnsafeSysctls": ["kernel.msg*"],
        }))
        .start();
    let node = sandbox.node();
    assert_eq!(node["metadata"]["labels"]["example.com/rack"], "r7");
    assert_eq!(
        node["metadata"]["labels"]["topology.kubernetes.io/zone"],
        "north"
    );
    let taint = json!({"key": "example.com/slow", "value": "yes", "effect": "PreferNoSchedule"});
    assert_eq!(node["spec"]["taints"], json!([taint]));
    let [capacity, allocatable] = ["capacity", "allocatable"].map(|field| &node["status"][field]);
    assert_eq!(
        quantity(&capacity["cpu"]).milli() - quantity(&allocatable["cpu"]).milli(),
        150
    );
    assert_eq!(
        quantity(&capacity["memory"]).value() - quantity(&allocatable["memory"]).value(),
        350 * MIB
    );

    let ns = sandbox.namespace();
    let sysctls =
        json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "9999"}]}});
    ns.create([
        idle_pod("selective").spec(json!({"nodeSelector": {"example.com/rack": "r7"}})),
        idle_pod("tuned").spec(sysctls),
    ]);
    ns.ready("selective");
    ns.ready("tuned");
    assert_eq!(ns.exec("tuned", "cat /proc/sys/kernel/msgmax"), "9999");

    ns.create([idle_pod("third").spec(json!({"nodeName": NODE}))]);
    assert_eq!(ns.ended("third")["status"]["reason"], "OutOfpods");
}
