//! What the stats and metrics endpoints hold, who may read them, and what reading them touches.

use inotify::{Inotify, WatchMask};

use crate::harness::*;
use crate::pods::support::{SERVE, probe, resources, then_idle};
use crate::server::direct::Caller;
use crate::stats::{METRICS, MIB, number, page, sample, summary};

#[test]
fn the_summary_has_cpu_at_once_and_throttling() {
    let ns = Namespace::shared();
    ns.run(pod("busy", "while :; do :; done").main(resources(["1m", ""], ["50m", ""])));
    let (node, first) = summary(&ns, "busy", "only_cpu_and_memory=true");
    for cpu in [&node["cpu"], &first["cpu"], &first["containers"][0]["cpu"]] {
        assert!(
            cpu["usageNanoCores"].is_u64() && number(&cpu["usageCoreNanoSeconds"]) > 0,
            "{cpu}"
        );
    }
    assert!(
        node["fs"].is_null()
            && first["network"].is_null()
            && first["containers"][0]["rootfs"].is_null(),
        "{first}"
    );
    assert!(
        number(&node["memory"]["workingSetBytes"]) > number(&first["memory"]["workingSetBytes"])
    );

    eventually("the limit to show", || {
        let cpu = &summary(&ns, "busy", "only_cpu_and_memory=true").1["containers"][0]["cpu"];
        let throttled = (1..=number(&cpu["periods"])).contains(&number(&cpu["throttledPeriods"]));
        let at_limit = (35_000_000..65_000_000).contains(&number(&cpu["usageNanoCores"]));
        (throttled && at_limit && number(&cpu["throttledNanoSeconds"]) > 0).then_some(())
    });
}

#[test]
fn the_summary_has_disks_and_networks() {
    let ns = Namespace::shared();
    let script = format!(
        "head -c 1m /dev/zero >/layer; head -c 2m /dev/zero >/disk/file; head -c 4m /dev/zero \
         >/ram/file; seq 20000
         cd /many; seq 3000 | xargs touch; {SERVE}"
    );
    let manifest = pod("user", &then_idle(&script))
        .main(json!({"readinessProbe": probe(json!({"httpGet": {"port": 8080}}))}))
        .volume("disk", json!({"emptyDir": {}}))
        .volume(
            "ram",
            json!({"emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}),
        )
        .volume("many", json!({"emptyDir": {}}));
    let created = ns.run(manifest);
    let volume = |pod: &Value, name| {
        pod["volume"]
            .items()
            .iter()
            .find(|found| found["name"] == name)
            .unwrap()
            .clone()
    };
    // A large folder is scanned after the first answer, and another test may have had the others
    // scanned too early.
    let (node, pod) = eventually("all the disk figures", || {
        let (node, pod) = summary(&ns, "user", "");
        // Each figure is refreshed at its own time.
        let written = [
            &pod["containers"][0]["rootfs"],
            &volume(&pod, "disk"),
            &volume(&pod, "ram"),
        ];
        let is_written = written
            .iter()
            .zip([1, 2, 4])
            .all(|(fs, size)| fs["usedBytes"].as_u64() >= Some(size * MIB));
        let is_logged = pod["containers"][0]["logs"]["usedBytes"].as_u64() > Some(MIB / 2);
        (is_written && is_logged && volume(&pod, "many")["inodesUsed"] == 3001)
            .then_some((node, pod))
    });
    assert_eq!(volume(&pod, "ram")["usedBytes"], 4 * MIB);
    let mebibytes = |fs: &Value| number(&fs["usedBytes"]) / MIB;
    assert_eq!(
        (
            mebibytes(&pod["containers"][0]["rootfs"]),
            mebibytes(&volume(&pod, "disk"))
        ),
        (1, 2),
        "{pod}"
    );
    assert_eq!(
        (
            mebibytes(&pod["ephemeral-storage"]),
            number(&volume(&pod, "ram")["capacityBytes"])
        ),
        (3, 8 * MIB),
        "{pod}"
    );
    assert_eq!(
        (pod["podRef"]["uid"].text(), pod["network"]["name"].text()),
        (created.uid(), "eth0")
    );
    assert!(
        number(&pod["network"]["rxBytes"]) > 0
            && number(&pod["process_stats"]["process_count"]) >= 3,
        "{pod}"
    );
    assert_eq!(node["nodeName"], NODE);
    for positive in [
        "/fs/availableBytes",
        "/runtime/imageFs/capacityBytes",
        "/rlimit/curproc",
        "/memory/availableBytes",
    ] {
        assert!(
            node.pointer(positive).and_then(Value::as_u64) > Some(0),
            "{positive}: {node}"
        );
    }
    assert!(
        node["systemContainers"]
            .items()
            .iter()
            .any(|group| group["name"] == "pods"),
        "{node}"
    );
}

#[test]
fn probes_are_counted_until_the_pod_is_gone() {
    let ns = Namespace::shared();
    let probes = json!({
        "livenessProbe": probe(json!({
            "tcpSocket": {"port": 8080},
        })).with(json!({"failureThreshold": 999})),
        "readinessProbe": probe(json!({"httpGet": {"port": 8080, "path": "/absent"}})),
    });
    ns.create([pod("probed", &then_idle(SERVE)).main(probes)]);
    ns.event("probed", "Unhealthy", "404");
    let namespace = format!("namespace={:?}", ns.name);
    let count = |text: &str, labels: [&str; 2]| {
        sample(
            text,
            "prober_probe_total",
            &[&namespace, labels[0], labels[1]],
        )
    };
    let liveness = "probe_type=\"Liveness\"";
    let readiness = "probe_type=\"Readiness\"";
    let text = eventually("a liveness probe to pass", || {
        let text = page(ns.sandbox, "metrics/probes");
        let tried = text
            .lines()
            .any(|line| line.contains(&namespace) && line.contains(liveness));
        (tried && count(&text, [liveness, "result=\"successful\""]) > 0.0).then_some(text)
    });
    let failed = count(&text, [readiness, "result=\"failed\""]);
    assert!(failed > 0.0 && count(&text, [readiness, "result=\"successful\""]) == 0.0);
    assert_eq!(
        sample(
            &text,
            "prober_probe_duration_seconds_count",
            &[&namespace, readiness]
        ),
        failed
    );
    ns.delete("probed");
    eventually("its series to go", || {
        METRICS
            .iter()
            .all(|path| !page(ns.sandbox, path).contains(&namespace))
            .then_some(())
    });
}

#[test]
fn a_pods_start_is_timed_in_phases_that_add_up() {
    let ns = Namespace::shared();
    ns.run(idle_pod("timed"));
    let text = page(ns.sandbox, "metrics");
    let of = |suffix, phase| {
        sample(
            &text,
            &format!("plimsoll_pod_start_phase_duration_seconds_{suffix}"),
            &[&format!("phase={phase:?}")],
        )
    };
    let phases = ["volumes", "sandbox", "image", "containers"];
    let count = of("count", "total");
    assert!(
        count >= 1.0
            && phases
                .iter()
                .all(|phase| of("count", phase) == count && of("sum", phase) > 0.0)
    );
    assert!(
        (phases.iter().map(|phase| of("sum", phase)).sum::<f64>() - of("sum", "total")).abs()
            < 1e-6
    );
    assert_eq!(
        sample(&text, "kubelet_pod_start_duration_seconds_count", &[]),
        count
    );
    assert!(
        sample(
            &text,
            "kubelet_runtime_operations_total",
            &["operation_type=\"run_podsandbox\""]
        ) >= count
    );
    for name in [
        "kubelet_running_pods",
        "process_resident_memory_bytes",
        "process_cpu_seconds_total",
        "process_open_fds",
    ] {
        assert!(sample(&text, name, &[]) > 0.0, "{name}");
    }
}

#[test]
fn stats_and_metrics_each_take_their_own_permission() {
    let ns = Namespace::shared();
    for (subresource, expected) in [("stats", (200, 403)), ("metrics", (403, 200))] {
        let caller = Caller::anonymous(ns.sandbox).token(&token_for(&ns, subresource));
        for path in METRICS {
            assert_eq!(
                (
                    caller.call("GET /stats/summary").0,
                    caller.call(&format!("GET /{path}")).0
                ),
                expected
            );
        }
    }
    assert_eq!(Caller::anonymous(ns.sandbox).call("GET /metrics").0, 401);
    let (status, message) =
        Caller::administrator(ns.sandbox).call("GET /stats/summary?only_cpu_and_memory=maybe");
    assert!(
        status == 400 && message.contains("only_cpu_and_memory"),
        "{status} {message}"
    );
}

/// The token of a new service account that may get one subresource of nodes.
pub fn token_for(ns: &Namespace, subresource: &str) -> String {
    let name = format!("{}-{subresource}", ns.name);
    let rbac = |kind, fields| {
        object(kind, &name)
            .with(json!({"apiVersion": "rbac.authorization.k8s.io/v1"}))
            .with(fields)
    };
    let rule =
        json!({"apiGroups": [""], "resources": [format!("nodes/{subresource}")], "verbs": ["get"]});
    let subject = json!({"kind": "ServiceAccount", "namespace": ns.name, "name": subresource});
    ns.create([
        object("ServiceAccount", subresource),
        rbac("ClusterRole", json!({"rules": [rule]})),
        rbac(
            "ClusterRoleBinding",
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]}),
        ),
    ]);
    ns.wait_for_node_access(subresource, subresource);
    ns.kubectl(&["create", "token", subresource])
}

/// A process's open files can be learnt only from its folders in `/proc`, and inotify reports each
/// time that one is opened.
#[test]
fn no_page_looks_at_a_pods_open_files() {
    let ns = Namespace::shared();
    let opens: String = (20..220).map(|fd| format!("exec {fd}</bin/sh; ")).collect();
    let created = ns.run(pod(
        "opener",
        &then_idle(&format!("{opens} touch /tmp/done")),
    ));
    ns.until("opener", "test -e /tmp/done");
    let pid = ns.sandbox.container_pid(created.container_id("main"));
    let process = format!("/proc/{pid}");

    let mut inotify = Inotify::init().unwrap();
    for folder in ["fd", "fdinfo", "map_files", "task"] {
        inotify
            .watches()
            .add(
                ns.sandbox.path(&format!("{process}/{folder}")),
                WatchMask::OPEN,
            )
            .unwrap();
    }
    let mut count = || {
        inotify
            .read_events(&mut [0; 4096])
            .map_or(0, Iterator::count)
    };
    summary(&ns, "opener", "");
    let pages = METRICS.map(|path| page(ns.sandbox, path));
    assert!(pages[2].contains(created.container_id("main")));
    assert_eq!(count(), 0);

    assert!(ns.sandbox.sh(&format!("ls {process}/fd")).lines().count() > 200);
    assert!(count() > 0, "inotify must notice a listing");
}
