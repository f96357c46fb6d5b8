//! Pods that the API server accepts, and that must harm no other.

use crate::harness::*;

#[test]
fn huge_probes_and_variables_harm_only_their_own_pods() {
    let ns = Namespace::shared();
    let agent = ns.sandbox.pid("node");
    let headers = Vec::from_iter((0..26_000).map(|index| json!({"name": format!("h{index}"), "value": "x"})));
    let probe = json!({"httpGet": {"port": 80, "httpHeaders": headers}, "periodSeconds": 1, "failureThreshold": 1});
    let doubling =
        (1..64).map(|index| json!({"name": format!("V{index}"), "value": format!("$(V{})", index - 1).repeat(2)}));
    // The first is the one that takes long if each `$(` is searched for its end.
    let variables = [json!({"name": "V0", "value": "$(".repeat(500_000)})].into_iter().chain(doubling);
    ns.create([
        idle_pod("headers").main(json!({"livenessProbe": probe})),
        idle_pod("variables").main(json!({"env": Vec::from_iter(variables)})),
    ]);
    ns.event("headers", "Unhealthy", "Liveness probe errored: it has 26000 headers");
    ns.event("variables", "Failed", "more than 8 MiB");
    assert_eq!(ns.ready("headers").restarts("main"), 0);
    assert_eq!(ns.sandbox.pid("node"), agent);
}

/// kubelet can't make its log folder.
#[test]
fn a_pod_with_the_longest_name_runs_and_leaves_no_logs_behind() {
    let (ns, name) = (Namespace::shared(), "n".repeat(253));
    ns.create([one_shot("short", "echo hello").metadata(json!({"name": name}))]);
    let failed = |event: &Value| event["type"] == "Warning" || event["reason"] == "Started";
    assert_eq!(ns.events(&name).wait("its start", failed)["reason"], "Started");
    assert_eq!(ns.output(&name).trim(), "hello");
    let uid = ns.pod(&name).uid().to_owned();
    let has_logs = || ns.sandbox.sh("ls /var/log/pods").contains(&uid);
    assert!(has_logs());
    ns.delete(&name);
    eventually("its logs to go", || (!has_logs()).then_some(()));
}
