//! `plimsoll load` measures the CPU and memory of the cluster's parts, by whichever way reaches
//! their metrics.

use super::*;

pub fn each_part_is_measured_or_said_not_to_be(sandbox: &Sandbox) {
    let history = Scratch::new();
    let pod = idle_pod("etcd").metadata(json!({"labels": {"component": "etcd"}}));
    sandbox
        .api
        .post("/api/v1/namespaces/kube-system/pods", &pod);
    sandbox.api.wait(
        "/api/v1/namespaces/kube-system/pods",
        "etcd",
        "Ready",
        |pod| pod.is("Ready"),
    );
    let page = format!("/api/v1/nodes/{NODE}/proxy/metrics/resource");
    eventually("its first sample", || {
        let page = block_on(sandbox.api.client.get_text(&page)).ok()?;
        page.contains("pod_cpu_usage_seconds_total{namespace=\"kube-system\",pod=\"etcd\"}")
            .then_some(())
    });

    // On the node, each part's own port can be reached. From outside, only the parts that run in
    // pods can be measured.
    let args = ["--pods", "2", "--image", PAUSE];
    let mut inside = sandbox.command("plimsoll");
    inside.args([
        "load",
        "node-density",
        "--metrics",
        "controllers=http://127.0.0.1:1/metrics",
        "--history",
    ]);
    let said = inside.arg(history.path()).args(args).run().success();
    // The run must outlast the agent's samples of pods.
    let rate = if Agent::under_test() == Agent::Ours {
        "0.8"
    } else {
        "0.03"
    };
    node_density(sandbox, history.path())
        .args(args)
        .args(["--rate", rate])
        .run()
        .success();

    let [inside, outside] = &records(history.path())[..] else {
        panic!("expected two records")
    };
    for (record, parts) in [
        (inside, &["apiserver", "node", "scheduler", "etcd"][..]),
        (outside, &["apiserver", "node", "etcd"]),
    ] {
        let metric = |part: &str, name: &str| record["metrics"][format!("{part}_{name}")].as_f64();
        for part in parts {
            assert!(
                metric(part, "memory_mib") > Some(0.0) && metric(part, "cpu_seconds").is_some(),
                "{record}"
            );
        }
        assert!(
            metric("apiserver", "memory_mib") > Some(50.0)
                && metric("node", "cpu_millicores") > Some(0.0)
        );
        assert_eq!(metric("controllers", "memory_mib"), None);
    }
    assert!(
        said.contains("controllers     not measured: http://127.0.0.1:1: "),
        "{said}"
    );
    assert!(
        outside["unmeasured"]["scheduler"]
            .text()
            .contains("give --metrics scheduler=URL"),
        "{outside}"
    );
}
