//! Pods that the API server accepts, and that must harm no other.

use plimsoll_cri::{Code, v1};

use crate::faults::baseline::Baseline;
use crate::faults::notes::Notes;
use crate::faults::runtime;
use crate::harness::*;
use crate::pods::support::assert_contains;

#[test]
fn huge_probes_and_variables_harm_only_their_own_pods() {
    let ns = Namespace::shared();
    let agent = ns.sandbox.pid("node");
    let headers =
        Vec::from_iter((0..26_000).map(|index| json!({"name": format!("h{index}"), "value": "x"})));
    let probe = json!({
        "httpGet": {"port": 80, "httpHeaders": headers},
        "periodSeconds": 1,
        "failureThreshold": 1,
    });
    let doubling = (1..64).map(|index| {
        json!({
            "name": format!("V{index}"),
            "value": format!("$(V{})", index - 1).repeat(2),
        })
    });
    // The first variable takes long to expand if each `$(` starts a search for its end.
    let variables = [json!({"name": "V0", "value": "$(".repeat(500_000)})]
        .into_iter()
        .chain(doubling);
    ns.create([
        idle_pod("headers").main(json!({"livenessProbe": probe})),
        idle_pod("variables").main(json!({"env": Vec::from_iter(variables)})),
    ]);
    ns.event(
        "headers",
        "Unhealthy",
        "Liveness probe errored and resulted in unknown state: it has 26000 headers",
    );
    ns.event("variables", "Failed", "more than 8 MiB");
    assert_eq!(ns.ready("headers").restarts("main"), 0);
    assert_eq!(ns.sandbox.pid("node"), agent);
}

/// kubelet can't create the log folder of such a pod.
#[test]
fn a_pod_with_the_longest_name_runs_and_leaves_no_logs_behind() {
    let ns = Namespace::shared();
    let name = "n".repeat(253);
    ns.create([one_shot("short", "echo hello").metadata(json!({"name": name}))]);
    let failed = |event: &Value| event["type"] == "Warning" || event["reason"] == "Started";
    assert_eq!(
        ns.events(&name).wait("its start", failed)["reason"],
        "Started"
    );
    assert_eq!(ns.output(&name).trim(), "hello");
    let uid = ns.pod(&name).uid().to_owned();
    let has_logs = || ns.sandbox.sh("ls /var/log/pods").contains(&uid);
    assert!(has_logs());
    ns.delete(&name);
    eventually("its logs to go", || (!has_logs()).then_some(()));
}

/// containerd's verbose status has each variable twice, and six bytes for each `<`.
#[test]
fn a_container_whose_verbose_status_is_too_large_runs_restarts_and_ends() {
    let ns = Namespace::shared();
    let copies = (1..13).map(|index| json!({"name": format!("V{index}"), "value": "$(V0)"}));
    let variables = [json!({"name": "V0", "value": "<".repeat(120_000)})]
        .into_iter()
        .chain(copies);
    let notes = Notes::new(&ns);
    ns.run(
        notes
            .crasher("large")
            .main(json!({"env": Vec::from_iter(variables)})),
    );
    notes.crash("large");
    ns.wait("large", "its restart", |pod| {
        pod.restarts("main") == 1 && pod.is("Ready")
    });
    ns.delete("large");
}

/// Two oversized pod sandboxes fill the runtime's list. A dozen pods with a megabyte of labels each
/// would do the same, at a far greater cost to the API server.
#[test]
fn the_agent_starts_with_more_in_its_sandboxes_than_the_runtime_lists_at_once() {
    with_exclusive_sandbox(|sandbox, ns| {
        ns.create([idle_pod("kept"), idle_pod("orphan")]);
        let [_, orphan] = ["kept", "orphan"].map(|name| ns.ready(name));
        let baseline = Baseline::record(ns, &["kept"]);
        sandbox.stop("node");
        ns.kubectl(&["delete", "pod", "orphan", "--force"]);
        let client = runtime::connect(sandbox);
        let ids =
            ["one", "two"].map(|name| block_on(client.run_pod_sandbox(ballast(name))).unwrap());
        let all = block_on(client.list_pod_sandboxes());
        assert_eq!(all.map(drop).unwrap_err().code(), Code::ResourceExhausted);

        sandbox.start("node");
        baseline.assert_same_containers();
        eventually("the orphan to go", || {
            runtime::ids_of(sandbox, &orphan).is_empty().then_some(())
        });
        for id in ids {
            block_on(client.stop_pod_sandbox(&id)).unwrap();
            block_on(client.remove_pod_sandbox(&id)).unwrap();
        }
    });
}

/// A pod sandbox that fills over half of the runtime's largest message.
fn ballast(name: &str) -> v1::RunPodSandboxRequest {
    let metadata = v1::PodSandboxMetadata {
        name: name.into(),
        uid: name.into(),
        namespace: name.into(),
        attempt: 0,
    };
    let config = v1::PodSandboxConfig {
        metadata: Some(metadata),
        annotations: [("ballast".into(), "x".repeat(9 << 20))].into(),
        linux: Some(v1::LinuxPodSandboxConfig {
            cgroup_parent: "/kubepods/besteffort".into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    v1::RunPodSandboxRequest {
        config: Some(config),
        runtime_handler: String::new(),
    }
}

/// kubelet sends such a request, and accepts any answer.
#[test]
fn a_post_start_hook_that_is_too_large_to_send_kills_nothing() {
    let ns = Namespace::shared();
    let headers =
        Vec::from_iter((0..12_000).map(|index| json!({"name": format!("h{index}"), "value": "x"})));
    let hook = json!({"postStart": {"httpGet": {"port": 80, "httpHeaders": headers}}});
    ns.create([idle_pod("hooked").main(json!({"lifecycle": hook}))]);
    let is_repeated = |event: &Value| {
        event["reason"] == "FailedPostStartHook" && event["count"].as_u64() >= Some(3)
    };
    assert_contains(
        ns.events("hooked").wait("three tries", is_repeated)["message"].text(),
        "12000 headers",
    );
    assert_eq!(ns.pod("hooked").restarts("main"), 0);
}
