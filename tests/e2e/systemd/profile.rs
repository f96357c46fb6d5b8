//! A PerformanceProfile on a machine with 24 CPUs.

use super::guest::PATIENCE;
use super::node::{GuestNode, NAME};
use crate::harness::*;
use crate::pods::support::resources;

const PROFILES: &str = "/apis/performance.openshift.io/v2/performanceprofiles";
const ROLE: &str = "node-role.kubernetes.io/fast";
const RESERVED: &str = "0-1,12-13";
const ALL: &str = "0-23";

fn wait_for_profile(node: &GuestNode, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    let history = node.ns.sandbox.api.history_of(PROFILES, "fast");
    history.wait_within(PATIENCE, what, check)
}

fn cpus_of(node: &GuestNode, pod: &Value) -> String {
    node.sh(&format!("cat {}/cpuset.cpus.effective", node.cgroup(pod)))
}

fn wait_for_system_cpus(node: &GuestNode, cpus: &str) {
    node.until(&format!(
        "grep -x {cpus} /sys/fs/cgroup/system.slice/cpuset.cpus.effective"
    ));
}

/// Returns the CPUs of the pinned pod, after checking that they are a core of its own.
fn exclusive_core(node: &GuestNode, [pinned, shared]: &[Value; 2]) -> String {
    let parse = |list: &str| list.parse::<plimsoll_model::CpuSet>().unwrap();
    let core = cpus_of(node, pinned);
    let first = core.split('-').next().unwrap();
    let siblings = format!("cat /sys/devices/system/cpu/cpu{first}/topology/thread_siblings_list");
    assert_eq!(node.sh(&siblings), core);
    for others in [RESERVED, &cpus_of(node, shared)] {
        assert!(
            !parse(others).contains(first.parse().unwrap()),
            "{core} is among {others}"
        );
    }
    core
}

pub fn a_profile_outlasts_a_reboot_and_ten_restarts_and_can_be_removed(node: &mut GuestNode) {
    let sandbox = node.ns.sandbox;
    sandbox.kubectl(&["label", "node", NAME, &format!("{ROLE}=")]);
    let spec = json!({
        "nodeSelector": {ROLE: ""},
        "cpu": {"reserved": RESERVED, "isolated": "2-11,14-23"},
        "numa": {"topologyPolicy": "restricted"},
        "hugepages": {"defaultHugepagesSize": "2M", "pages": [{"size": "2M", "count": 64}]},
    });
    let kind = json!({"apiVersion": "performance.openshift.io/v2"});
    sandbox.api.post(
        PROFILES,
        &object("PerformanceProfile", "fast").with(kind).spec(spec),
    );
    let applied = wait_for_profile(node, "the profile", |it| it.is("Available"));
    wait_for_system_cpus(node, RESERVED);
    assert_eq!(node.sh("cat /proc/sys/vm/nr_hugepages"), "64");
    let manifests = [
        idle_pod("pinned").main(resources(["", ""], ["2", "64Mi"])),
        idle_pod("shared"),
    ];
    exclusive_core(node, &node.run(manifests));

    let missing = applied["status"]["pendingReboot"][0]["kernelArguments"].items();
    let arguments: Vec<_> = missing.iter().map(ObjectExt::text).collect();
    assert!(arguments.contains(&"nohz_full=2-11,14-23"), "{applied}");
    node.guest.power_off();
    node.guest.boot(&arguments.join(" "));
    wait_for_profile(node, "the kernel's arguments", |it| {
        it.is("Available") && it["status"]["pendingReboot"].items().is_empty()
    });
    let pods = ["pinned", "shared"].map(|name| {
        node.wait(name, "its restart", |pod| {
            pod.restarts("main") == 1 && pod.is("Ready")
        })
    });
    let before = (exclusive_core(node, &pods), node.state_of(&pods));
    for _ in 0..10 {
        node.restart_agent();
    }
    assert_eq!((exclusive_core(node, &pods), node.state_of(&pods)), before);

    sandbox.kubectl(&["delete", "performanceprofile", "fast"]);
    wait_for_system_cpus(node, ALL);
    for pod in &pods {
        eventually_within(PATIENCE, "all CPUs", || {
            (cpus_of(node, pod) == ALL).then_some(())
        });
    }
}
