//! PerformanceProfiles in a cluster. A sandbox takes only the agent's settings from them.

use super::support::*;
use crate::faults::baseline::Baseline;
use crate::faults::runtime;
use crate::harness::*;

const PROFILES: &str = "/apis/performance.openshift.io/v2/performanceprofiles";
const CLASS: &str = "/apis/node.k8s.io/v1/runtimeclasses/performance-fast";

#[track_caller]
fn degraded(sandbox: &Sandbox, name: &str, words: &str) -> Value {
    sandbox.api.wait(PROFILES, name, words, |it| {
        it.is("Degraded") && it.condition("Degraded")["message"].text().contains(words)
    })
}

#[test]
fn a_profile_applies_and_a_bad_one_leaves_the_last_good_settings_until_it_is_deleted() {
    let sandbox = &Sandbox::builder()
        .node_config(json!({"plimsoll": {"offlineCache": true}}))
        .start();
    let ns = &sandbox.namespace();
    let cpus = Cpus::of(sandbox);
    let swappiness = std::fs::read("/proc/sys/vm/swappiness").unwrap();
    ns.run(idle_pod("shared"));
    let baseline = Baseline::record(ns, &["shared"]);
    let agent = sandbox.pid("node");
    let annotation = json!({"maxPods": 99, "staticPodPath": "/tmp"}).to_string();
    let profile = json!({
        "metadata": {"name": "fast", "annotations": {"kubeletconfig.experimental": annotation}},
        "apiVersion": "performance.openshift.io/v2", "kind": "PerformanceProfile",
        "spec": {
            "cpu": {"reserved": cpus.reserved, "isolated": cpus.last},
            "numa": {"topologyPolicy": "restricted"},
            "net": {"userLevelNetworking": true},
            "nodeSelector": {"node-role.kubernetes.io/worker": ""},
        },
    });
    sandbox.kubectl(&[
        "apply",
        "--dry-run=server",
        "-f",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/profile.yaml"),
    ]);
    sandbox.api.post(PROFILES, &profile);
    let status = &sandbox
        .api
        .wait(PROFILES, "fast", "the profile", |it| it.is("Available"))["status"];
    assert_status_names_what_is_not_in_force(status, &cpus);
    assert_eq!(
        std::fs::read("/proc/sys/vm/swappiness").unwrap(),
        swappiness
    );
    sandbox.wait_node("the annotation's setting", |node| {
        node["status"]["capacity"]["pods"] == "99"
    });

    let class = json!({"runtimeClassName": status["runtimeClass"]});
    ns.run(
        pinned("pinned")
            .spec(class)
            .metadata(json!({"annotations": {"cpu-quota.crio.io": "disable"}})),
    );
    let is_apart = || {
        assert_eq!(
            [allowed_cpus(ns, "pinned"), allowed_cpus(ns, "shared")],
            [&*cpus.last, &cpus.reserved]
        )
    };
    is_apart();
    let state = pinning_state(&sandbox.node());
    let grant = &state["pods"][ns.pod("pinned").uid()]["grants"][0];
    assert_eq!(grant["memory"]["memory"], 32 << 20);
    ns.create([idle_pod("tuned")
        .metadata(json!({"annotations": {"irq-load-balancing.crio.io": "disable"}}))]);
    let refused = ns.wait("tuned", "the refusal", |pod| {
        pod.waiting("main") == "Unsupported"
    });
    assert!(
        refused.container("main")["state"]["waiting"]["message"]
            .text()
            .contains("irq-load-balancing.crio.io")
    );

    bad_profiles_are_degraded(sandbox, &profile);
    assert_eq!(sandbox.pid("node"), agent);
    baseline.assert_unchanged();
    is_apart();

    pinning_outlasts_a_reboot_without_the_api(ns, &cpus);
    let baseline = Baseline::record(ns, &["shared", "pinned"]);

    sandbox.kubectl(&["delete", "performanceprofile", "fast"]);
    sandbox.wait_node("the first settings", |node| {
        pinning_state(node).is_null() && node["status"]["capacity"]["pods"] == "250"
    });
    for pod in ["shared", "pinned"] {
        wait_for_cpus(ns, pod, &cpus.all);
    }
    eventually("the class to go", || {
        sandbox.api.find(CLASS).is_none().then_some(())
    });
    baseline.assert_unchanged();
}

fn assert_status_names_what_is_not_in_force(status: &Value, cpus: &Cpus) {
    assert_eq!(
        status["ignoredFields"],
        json!([
            "kubeletconfig.experimental: staticPodPath",
            "spec.net.userLevelNetworking"
        ])
    );
    assert_eq!(status["pendingReboot"][0]["nodes"], json!([NODE]));
    assert!(
        status["pendingReboot"][0]["kernelArguments"]
            .items()
            .contains(&json!(format!("nohz_full={}", cpus.last)))
    );
    assert!(status["notes"][0].text().contains("sandbox"), "{status}");
}

/// Adds a second profile for the same node, and then spoils the first in two ways.
fn bad_profiles_are_degraded(sandbox: &Sandbox, profile: &Value) {
    sandbox.api.post(
        PROFILES,
        &profile.clone().metadata(json!({"name": "newer"})),
    );
    degraded(
        sandbox,
        "newer",
        &format!("node {NODE}: the older profile fast"),
    );
    sandbox.kubectl(&["delete", "performanceprofile", "newer"]);
    let change = |patch: Value| {
        sandbox.kubectl(&[
            "patch",
            "performanceprofile/fast",
            "--type=merge",
            "-p",
            &patch.to_string(),
        ])
    };
    change(
        json!({"metadata": {"annotations": {"kubeletconfig.experimental": "{\"maxPods\": -1}"}}}),
    );
    degraded(sandbox, "fast", "maxPods: -1 is not a whole number");
    change(json!({"metadata": {"annotations": null}, "spec": {"cpu": {"isolated": "4000-4001"}}}));
    degraded(
        sandbox,
        "fast",
        &format!("node {NODE}: spec.cpu.isolated: the CPUs 4000-4001 aren't among"),
    );
}

fn pinning_outlasts_a_reboot_without_the_api(ns: &Namespace, cpus: &Cpus) {
    let sandbox = ns.sandbox;
    sandbox.kill("apiserver");
    runtime::cut_power(sandbox);
    sandbox.start("containerd");
    sandbox
        .control("start-part")
        .args(["node", "--no-wait"])
        .run()
        .success();
    let lists = "grep -las '^99999$' -z /proc/[0-9]*/cmdline | sed s/cmdline/status/ | xargs -r \
                 sed -n 's/^Cpus_allowed_list:.//p' | sort";
    let mut expected = [&*cpus.reserved, &cpus.last];
    expected.sort();
    eventually("both pods on their CPUs, without the API", || {
        (sandbox.sh(lists) == expected.join("\n")).then_some(())
    });
    sandbox.start("apiserver");
    for pod in ["shared", "pinned"] {
        ns.wait(pod, "the restart to be reported", |pod| {
            pod.restarts("main") == 1 && pod.is("Ready")
        });
    }
}
