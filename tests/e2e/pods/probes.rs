//! Readiness, liveness and startup probes.

use super::support::*;
use crate::harness::*;

#[test]
fn readiness_follows_an_exec_probe_without_restarts() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let check = probe(shell("test -e /host/$(FILE) || { echo not yet; exit 1; }"));
    let fields = json!({"readinessProbe": check, "env": [{"name": "FILE", "value": "ready"}]});
    ns.create([host.mount(idle_pod("app").main(fields))]);
    assert_eq!(
        ns.event("app", "Unhealthy", "Readiness probe failed: not yet")["type"],
        "Warning"
    );
    let pod = ns.wait("app", "the container", |pod| pod.is_running("main"));
    assert_eq!(
        (pod.phase(), pod.is("Ready"), pod.is("ContainersReady")),
        ("Running", false, false)
    );
    assert_eq!(
        pod.condition("Ready")["message"],
        "containers with unready status: [main]"
    );

    host.touch("ready");
    ns.ready("app");
    host.remove("ready");
    let pod = ns.wait("app", "Ready to end", |pod| !pod.is("Ready"));
    assert_eq!((pod.restarts("main"), pod.is_running("main")), (0, true));
}

#[test]
fn a_failed_http_liveness_probe_restarts_the_container() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    host.touch("alive");
    let get = json!({"httpGet": {"port": "web", "path": "/alive"}});
    let fields = json!({
        "ports": [{"name": "web", "containerPort": 8080}],
        "startupProbe": patient_probe(get.clone()),
        "livenessProbe": probe(get).with(json!({"terminationGracePeriodSeconds": 1})),
    });
    // It ignores SIGTERM, so only the probe's own grace period ends it in time.
    let pod = pod("app", "exec httpd -f -p 8080 -h /host")
        .spec(json!({"terminationGracePeriodSeconds": 3600}));
    ns.run(host.mount(pod.main(fields)));
    host.remove("alive");
    ns.event(
        "app",
        "Unhealthy",
        "Liveness probe failed: HTTP probe failed with statuscode: 404",
    );
    ns.event(
        "app",
        "Killing",
        "Container main failed liveness probe, will be restarted",
    );
    let pod = ns.wait("app", "a restart", |pod| {
        pod.restarts("main") == 1 && pod.is_running("main")
    });
    assert_eq!(
        pod.container("main")["lastState"]["terminated"]["exitCode"],
        137
    );
    assert_eq!(
        pod.container("main")["started"],
        false,
        "the startup probe begins anew"
    );
    host.touch("alive");
    assert_eq!(ns.ready("app").restarts("main"), 1);
    ns.kubectl(&["delete", "pod", "app", "--grace-period=1", "--wait=false"]);
}

#[test]
fn http_probes_send_their_headers_follow_redirects_and_take_any_certificate() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let redirect = write_cgi("moved", "echo Status: 302; echo Location: /cgi-bin/note");
    let note = write_cgi("note", "echo $HTTP_X_TEA $HTTP_USER_AGENT >>/host/calls");
    let script = format!("{redirect}; {note}; {SERVE}; {IDLE}");
    let get = json!({
        "port": 8080,
        "path": "/cgi-bin/moved",
        "httpHeaders": [{"name": "X-Tea", "value": "green"}],
    });
    // The API server's certificate is from an authority that the machine doesn't trust.
    let secure = json!({"scheme": "HTTPS", "host": "127.0.0.1", "port": 6443, "path": "/livez"});
    ns.create([
        host.mount(
            pod("plain", &script).main(json!({"readinessProbe": probe(json!({"httpGet": get}))})),
        ),
        idle_pod("secure").main(json!({"readinessProbe": probe(json!({"httpGet": secure}))})),
    ]);
    ns.ready("plain");
    assert_eq!(
        host.read("calls").lines().next(),
        Some(&*format!(
            "green kube-probe/{}",
            plimsoll_model::version::KUBERNETES
        ))
    );
    ns.ready("secure");
}

#[test]
fn a_tcp_probe_passes_once_the_port_is_open() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let script = format!("{}; {SERVE}; {IDLE}", await_file("go"));
    let fields = json!({"readinessProbe": probe(json!({"tcpSocket": {"port": 8080}}))});
    ns.create([host.mount(pod("app", &script).main(fields))]);
    ns.event("app", "Unhealthy", "refused");
    assert!(!ns.pod("app").is("Ready"));
    host.touch("go");
    ns.ready("app");
}

#[test]
fn a_grpc_probe_asks_the_health_service() {
    let ns = Namespace::shared();
    // The cluster's etcd is a real gRPC server with a health service. It runs on the node's own
    // libraries.
    let etcd = std::fs::read_link(format!("/proc/{}/exe", ns.sandbox.pid("etcd"))).unwrap();
    let urls =
        "--listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://127.0.0.1:2379";
    let grpc = |fields: Value| json!({"readinessProbe": probe(json!({"grpc": fields}))});
    let mut pod = pod(
        "app",
        &format!("exec /etcd --name test --data-dir /data/etcd {urls}"),
    )
    .main(grpc(json!({"port": 2379})))
    .volume("data", json!({"emptyDir": {"medium": "Memory"}}))
    .volume("etcd", json!({"hostPath": {"path": etcd}}));
    for folder in ["lib", "lib64"]
        .into_iter()
        .filter(|folder| std::path::Path::new("/").join(folder).exists())
    {
        pod = pod.volume(folder, json!({"hostPath": {"path": format!("/{folder}")}}));
    }
    ns.create([pod.plus(
        container("unknown", IDLE).with(grpc(json!({"port": 2379, "service": "no-such-service"}))),
    )]);
    ns.wait("app", "a passed probe", |pod| {
        pod.container("main")["ready"] == true
    });
    ns.event("app", "Unhealthy", "unknown service");
    assert_eq!(ns.pod("app").container("unknown")["ready"], false);
}

#[test]
fn a_startup_probe_holds_back_the_other_two() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let fields = json!({
        "startupProbe": patient_probe(shell("echo >>/host/startup; test -e /host/go")),
        "livenessProbe": probe(shell("echo >>/host/liveness")),
        "readinessProbe": probe(shell("echo >>/host/readiness")),
    });
    ns.create([host.mount(idle_pod("app").main(fields))]);
    host.lines("startup", 3);
    let pod = ns.wait("app", "the container", |pod| pod.is_running("main"));
    assert_eq!(
        (&pod.container("main")["started"], pod.is("Ready")),
        (&json!(false), false)
    );
    assert_eq!(host.read("liveness") + &host.read("readiness"), "");

    host.touch("go");
    assert_eq!(ns.ready("app").container("main")["started"], true);
    let startups = host.read("startup");
    host.lines("liveness", host.read("liveness").len() + 2);
    assert_eq!(host.read("startup"), startups, "it has passed, so it stops");
}

#[test]
fn probes_keep_to_their_thresholds_delay_and_timeout() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let failing = probe(shell("echo >>/host/failures; false")).with(json!({"failureThreshold": 3}));
    let passing = probe(shell("echo >>/host/successes")).with(json!({"successThreshold": 3}));
    let late = probe(shell("true")).with(json!({"initialDelaySeconds": 4}));
    let slow = probe(shell("sleep 9999")).with(json!({"timeoutSeconds": 1}));
    ns.create([
        host.mount(one_shot("failing", "sleep 9999").main(json!({"startupProbe": failing}))),
        host.mount(idle_pod("passing").main(json!({"readinessProbe": passing}))),
        idle_pod("late").main(json!({"readinessProbe": late})),
        one_shot("slow", "sleep 9999").main(json!({"livenessProbe": slow})),
    ]);
    ns.ready("passing");
    assert!(host.read("successes").len() >= 3);
    assert_eq!(ns.ended("failing").phase(), "Failed");
    assert!(host.read("failures").len() >= 3);
    ns.event("failing", "Unhealthy", "Startup probe failed");
    let late = ns.ready("late");
    let started = &late.container("main")["state"]["running"]["startedAt"];
    assert!(seconds_between(started, &late.condition("Ready")["lastTransitionTime"]) >= 4);
    assert_eq!(ns.ended("slow").phase(), "Failed");
    ns.event("slow", "Unhealthy", "timed out");
}
