//! The real Prometheus scrapes the node, and evaluates the rules that we ship.

use plimsoll_api::escape;

use super::pages::token_for;
use crate::harness::*;
use crate::pods::support::{Daemon, SERVE, probe, resources, then_idle};
use crate::stats::{METRICS, MIB, page};

const RULES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../deploy/memory-rules.yaml"
);
const PORT: u16 = 19090;
/// What common dashboards ask for. `OURS` stands for the selector of the test's namespace.
const DASHBOARD_QUERIES: [&str; 9] = [
    r#"rate(container_cpu_usage_seconds_total{OURS, metrics_path="/metrics/cadvisor",
        image!=""}[1m])"#,
    r#"container_cpu_cfs_throttled_periods_total{OURS, container!=""} /
        container_cpu_cfs_periods_total"#,
    r#"container_memory_rss{OURS, container!=""} + container_memory_cache +
        container_memory_swap"#,
    r#"container_spec_cpu_quota{OURS, container!=""} / container_spec_cpu_period == 0.5"#,
    r#"rate(container_network_receive_bytes_total{OURS, pod="watched",
        interface="eth0"}[1m]) > 0"#,
    r#"container_network_transmit_packets_dropped_total{OURS}"#,
    r#"pod_memory_working_set_bytes{OURS, metrics_path="/metrics/resource"}"#,
    r#"prober_probe_total{OURS, result="successful"} > 0"#,
    r#"histogram_quantile(0.99, kubelet_pod_start_duration_seconds_bucket) > 0"#,
];

#[test]
fn prometheus_takes_every_page_and_the_rules_give_the_working_set() {
    let ns = Namespace::shared();
    let found = ns
        .sandbox
        .command("promtool")
        .args(["check", "rules", "--lint-fatal", RULES])
        .run();
    assert!(
        found.status.success(),
        "this test needs the prometheus package: {}{}",
        found.stdout,
        found.stderr
    );
    let script =
        "head -c 20m /dev/zero >/ram/file; dd if=/dev/zero of=/disk/file bs=1M count=40 conv=fsync";
    let manifest = pod("watched", &then_idle(&format!("{script}; {SERVE}")))
        .main(resources(["1m", "1Mi"], ["500m", "100Mi"]))
        .main(json!({"readinessProbe": probe(json!({"httpGet": {"port": 8080}}))}))
        .volume("ram", json!({"emptyDir": {"medium": "Memory"}}))
        .volume("disk", json!({"emptyDir": {}}));
    let id = ns.run(manifest).container_id("main").to_owned();
    for path in METRICS {
        let text = page(ns.sandbox, path);
        ns.sandbox
            .command("promtool")
            .args(["check", "metrics"])
            .run_with(text.as_bytes())
            .success();
    }

    let _prometheus = start(&ns);
    let query = |expression: &str| {
        let expression =
            escape(&expression.replace("OURS", &format!("namespace={:?}", ns.name))).to_string();
        let answer = ns.sandbox.sh(&format!(
            "busybox wget -qO- 'http://127.0.0.1:{PORT}/api/v1/query?query={expression}' || true"
        ));
        let answer: Value = serde_json::from_str(&answer).ok()?;
        answer["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<f64>()
            .ok()
    };
    let value = |expression: &str| eventually(expression, || query(expression));
    value("sum(up) == 4");
    for (expression, range) in [
        (
            "namespace_pod_container:container_memory_working_set_bytes:max{OURS}",
            20.0..26.0,
        ),
        (
            "namespace_pod:container_memory_working_set_bytes:max{OURS}",
            20.0..26.0,
        ),
        (
            "namespace:container_memory_working_set_bytes:sum{OURS}",
            20.0..26.0,
        ),
        (
            "namespace_pod:container_memory_reclaimable_bytes:max{OURS}",
            38.0..46.0,
        ),
        (
            "instance:container_memory_working_set_bytes:max",
            20.0..f64::MAX,
        ),
        (
            r#"container_memory_usage_bytes{OURS, container="main"}"#,
            60.0..70.0,
        ),
    ] {
        eventually(&format!("{expression} to be in {range:?} MiB"), || {
            let mebibytes = value(expression) / MIB as f64;
            if !range.contains(&mebibytes) {
                // The kernel may drop clean cache at any time.
                println!("{expression} is {mebibytes} MiB");
                ns.exec("watched", "cat /disk/file >/dev/null");
            }
            range.contains(&mebibytes).then_some(())
        });
    }
    assert!((0.2..0.26).contains(&value(
        "namespace_pod_container:container_memory_working_set_per_limit:ratio{OURS}"
    )));

    for expression in DASHBOARD_QUERIES {
        value(expression);
    }
    // On cgroup v1, newer kernels count a disk's traffic only once something has been throttled on
    // it.
    let counts = format!(
        "find /sys/fs/cgroup/ -path '*{id}*' '(' -name io.stat -o -name '*io_serviced_recursive' \
         ')'"
    );
    let counted = ns
        .sandbox
        .sh(&format!("cat $({counts})"))
        .lines()
        .any(|line| line.contains("wios=") || line.contains(" Write "));
    let written = query(r#"container_fs_writes_total{OURS, container!="", device=~"/dev/.+"} > 0"#);
    assert_eq!(written.is_some(), counted);

    // Prometheus drops a repeated series without failing the scrape.
    let own = ns.sandbox.sh(&format!(
        "busybox wget -qO- http://127.0.0.1:{PORT}/metrics"
    ));
    for counter in ["duplicate_timestamp", "out_of_order"] {
        assert!(
            own.contains(&format!(
                "prometheus_target_scrapes_sample_{counter}_total 0\n"
            )),
            "{counter}"
        );
    }
}

/// Starts Prometheus with a token that may read only metrics, and with the cluster's authority for
/// the node's certificate.
fn start(ns: &Namespace) -> Daemon {
    let folder = ns.sandbox.folder.join("prometheus");
    let token = token_for(ns, "metrics");
    let job = |path| {
        json!({
            "job_name": path,
            "scheme": "https",
            "metrics_path": format!("/{path}"),
            "authorization": {"credentials": token},
            "tls_config": {"ca_file": ns.sandbox.folder.join("pki/ca.crt")},
            "static_configs": [{
                "targets": [format!("{NODE_IP}:10250")],
                "labels": {"metrics_path": format!("/{path}")},
            }],
        })
    };
    let config = json!({
        "global": {"scrape_interval": "3s", "evaluation_interval": "1s"},
        "rule_files": [RULES],
        "scrape_configs": METRICS.map(job),
    });
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
    let folder = folder.display();
    let files = format!("--config.file='{folder}/config.yaml' --storage.tsdb.path='{folder}/data'");
    Daemon::start(
        ns,
        PORT,
        &format!("prometheus {files} --web.listen-address=127.0.0.1:{PORT}"),
    )
}
