//! `plimsoll profile check` and `render`.

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/profile.yaml");

fn profile(text: &str, args: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.yaml"), text).unwrap();
    plimsoll()
        .current_dir(&folder)
        .arg("profile")
        .args(args.split(' '))
        .arg("p.yaml")
        .run()
}

fn with_spec(mut spec: Value) -> String {
    spec["nodeSelector"] = json!({"role": "fast"});
    let metadata = json!({"name": "p"});
    json!({
        "apiVersion": "performance.openshift.io/v2",
        "kind": "PerformanceProfile",
        "metadata": metadata,
        "spec": spec,
    })
    .to_string()
}

fn rendered(text: &str, host: &str) -> (String, Value) {
    let all: Value =
        serde_json::from_str(&profile(text, &format!("render -o json --vendor {host}")).success())
            .unwrap();
    let arguments = all["kernelArguments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|argument| argument.as_str().unwrap());
    (Vec::from_iter(arguments).join(" "), all)
}

#[test]
fn the_example_renders_as_on_openshift() {
    let expected = "skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1 \
                    rcutree.nohz_full_patience_delay=1000 nohz=on rcu_nocbs=2-11,14-23 \
                    tuned.non_isolcpus=00003003 systemd.cpu_affinity=0,1,12,13 intel_iommu=on \
                    iommu=pt isolcpus=managed_irq,2-11,14-23 nohz_full=2-11,14-23 tsc=reliable \
                    nosoftlockup nmi_watchdog=0 mce=off skew_tick=1 rcutree.kthread_prio=11 \
                    default_hugepagesz=2M hugepagesz=2M hugepages=8192 intel_pstate=disable \
                    audit=0";
    let (arguments, all) = rendered(EXAMPLE, "intel");
    assert_eq!(arguments, expected);
    assert_eq!(
        profile(EXAMPLE, "render --vendor intel")
            .success()
            .lines()
            .nth(1),
        Some(expected)
    );
    let config = json!({
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
        "reservedSystemCPUs": "0-1,12-13",
        "topologyManagerPolicy": "restricted",
        "memoryManagerPolicy": "Static",
        "kubeReserved": {"memory": "500Mi"},
        "systemReserved": {"memory": "500Mi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1100Mi"}}],
    });
    assert_eq!(all["agentConfig"], config);
    assert_eq!(all["host"]["systemdCPUs"], "0-1,12-13");
    assert_eq!(
        all["host"]["files"]["/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"],
        "8192"
    );
}

#[test]
fn the_arguments_follow_the_hints_and_the_host() {
    let text = with_spec(json!({
        "cpu": {"reserved": "0", "isolated": "2-3", "balanceIsolated": false},
        "workloadHints": {"realTime": false, "perPodPowerManagement": true},
        "hugepages": {
            "defaultHugepagesSize": "1G",
            "pages": [{"size": "2M", "count": 4, "node": 1}],
        },
        "globallyDisableIrqLoadBalancing": true,
    }));
    let (arguments, all) = rendered(&text, "amd --cpus 0-5");
    let tail = "tuned.non_isolcpus=00000033 systemd.cpu_affinity=0,1,4,5 iommu=pt \
                isolcpus=domain,managed_irq,2-3 default_hugepagesz=1G hugepagesz=2M hugepages=0 \
                amd_pstate=passive";
    assert!(arguments.ends_with(tail), "{arguments}");
    let pages = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages";
    assert_eq!(all["host"]["files"][pages], "4");
    assert_eq!(all["host"]["cpusWithoutInterrupts"], "2-3");
    let (arguments, _) = rendered(&text, "arm");
    assert!(
        !arguments.contains("iommu") && !arguments.contains("pstate"),
        "{arguments}"
    );
}

#[test]
fn every_mistake_is_named_with_its_line() {
    assert_eq!(profile(EXAMPLE, "check").success(), "p.yaml is valid.");
    let text = EXAMPLE
        .replace("2-11,", "1-11,")
        .replace("topologyPolicy", "topologypolcy")
        .replace("size: 2M", "size: 3M");
    let errors = profile(&text, "check").failure();
    let expected = [
        "p.yaml:14: spec.numa.topologypolcy: unknown field (did you mean topologyPolicy?)",
        "p.yaml:12: spec.cpu.isolated: the CPUs 1 are in cpu.reserved too",
        "p.yaml:18: spec.hugepages.pages[0].size: must be 2M or 1G, or on arm64 also 64k, 32M, \
         512M or 16G",
    ];
    assert_eq!(Vec::from_iter(errors.lines()), expected);
    assert_eq!(profile(&text, "render").failure(), errors);
    let error = profile(&EXAMPLE.replace("14-23", "14-99999999"), "check").failure();
    assert!(
        error.starts_with("p.yaml:12: spec.cpu.isolated: \"14-99999999\" is not a number"),
        "{error}"
    );
}

#[test]
fn a_field_without_effect_is_named() {
    let outcome = profile(
        &format!("{EXAMPLE}  realTimeKernel: {{enabled: true}}\n"),
        "check",
    );
    assert_eq!(
        outcome.stderr,
        "p.yaml:20: spec.realTimeKernel.enabled: accepted, but Plimsoll doesn't act on it\n"
    );
    outcome.success();
}

#[test]
fn this_host_is_asked_only_on_request() {
    let pages = json!({"pages": [{"size": "2M", "count": 4_000_000_000u32, "node": 999}]});
    let text = with_spec(json!({"cpu": {"reserved": "0", "isolated": "8191"}, "hugepages": pages}));
    profile(&text, "check").success();
    let errors = profile(&text, "check --host").failure();
    for cause in [
        "the CPUs 8191 aren't among this host's",
        "this host's NUMA nodes are 0",
        "would leave this host",
    ] {
        assert!(errors.contains(cause), "{errors}");
    }
    let small = with_spec(
        json!({"cpu": {"reserved": "0", "isolated": "1"}, "additionalKernelArgs": ["example=1"]}),
    );
    let answer = profile(&small, "check --host").success();
    assert!(
        answer.contains("await a reboot:\n") && answer.ends_with("example=1"),
        "{answer}"
    );
}
