//! Liveness probes over gRPC. The server is etcd, which has a health service.

use super::support::*;
use crate::harness::*;
use crate::pods::support::{patient_probe, probe};

const PORT: u16 = 2379;

/// Starts the server, with a liveness probe that begins once the server is up.
fn create_server(ns: &Namespace, liveness: Value) {
    let script = format!(
        "exec /program --name test --data-dir /data/etcd \
         --listen-client-urls http://0.0.0.0:{PORT} --advertise-client-urls http://127.0.0.1:{PORT}"
    );
    let probes = json!({
        "startupProbe": patient_probe(json!({"httpGet": {"port": PORT, "path": "/health"}})),
        "livenessProbe": probe(liveness),
    });
    let pod = pod("app", &script)
        .main(probes)
        .volume("data", json!({"emptyDir": {"medium": "Memory"}}));
    let pod = with_program(pod, &program_of(ns, "etcd"));
    ns.sandbox.api.post(&ns.path("pods"), &pod);
}

/// How many health checks the server has answered, by its own metrics.
fn answered_checks(ns: &Namespace) -> u32 {
    let path = ns.path(&format!("pods/app:{PORT}/proxy/metrics"));
    let metrics = block_on(ns.sandbox.api.client.get_text(&path)).unwrap();
    let series = r#"grpc_server_handled_total{grpc_code="OK",grpc_method="Check","#;
    let line = metrics.lines().find(|line| line.starts_with(series));
    line.map_or(0, |line| line.rsplit_once(' ').unwrap().1.parse().unwrap())
}

/// Upstream: Pod liveness probe, using grpc call, success
#[test]
fn a_container_that_answers_its_grpc_probe_stays() {
    let ns = Namespace::shared();
    create_server(&ns, json!({"grpc": {"port": PORT}}));
    let before = ns.ready("app");
    eventually("three probes", || (answered_checks(&ns) >= 3).then_some(()));
    let after = ns.pod("app");
    assert_eq!(after.restarts("main"), 0);
    assert_eq!(after.container("main"), before.container("main"));
}

/// Upstream: Pod liveness probe, using grpc call, failure
#[test]
fn a_grpc_probe_of_the_wrong_port_restarts_the_container() {
    let ns = Namespace::shared();
    let history = ns.history("app");
    // A gRPC probe keeps dialling a closed port until its time is up.
    create_server(
        &ns,
        json!({"grpc": {"port": PORT + 100}, "timeoutSeconds": 1}),
    );
    ns.event("app", "Unhealthy", "Liveness probe failed");
    history.wait("a restart", |pod| pod.restarts("main") == 1);
}
