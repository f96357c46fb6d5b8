//! Probes and hooks that are misconfigured, or whose servers are unusual. None of them may get a
//! container killed.

use super::support::*;
use crate::harness::*;

#[test]
fn a_liveness_probe_that_names_an_unknown_port_errs_and_restarts_nothing() {
    let ns = Namespace::shared();
    let liveness = |handler| json!({"livenessProbe": probe(handler)});
    ns.create([
        idle_pod("http").main(liveness(json!({"httpGet": {"port": "unknown"}}))),
        idle_pod("tcp").main(liveness(json!({"tcpSocket": {"port": "unknown"}}))),
    ]);
    for name in ["http", "tcp"] {
        let is_repeated =
            |event: &Value| event["reason"] == "Unhealthy" && event["count"].as_u64() >= Some(3);
        let event = ns.events(name).wait("three tries", |event| {
            is_repeated(event) || event["reason"] == "Killing"
        });
        assert_contains(event["message"].text(), "Liveness probe errored");
        assert_eq!(ns.ready(name).restarts("main"), 0);
    }
}

#[test]
fn a_probe_may_name_a_whole_url_and_an_https_hook_may_meet_a_plain_server() {
    let ns = Namespace::shared();
    let started = patient_probe(json!({"tcpSocket": {"port": 8080}}));
    let server = container("server", &then_idle(SERVE))
        .with(json!({"restartPolicy": "Always", "startupProbe": started}));
    let fields = json!({
        "readinessProbe": probe(json!({
            "httpGet": {"port": 8080, "path": "http://localhost:1/index.html"},
        })),
        "lifecycle": {"postStart": {"httpGet": {"port": 8080, "scheme": "HTTPS"}}},
    });
    ns.run(
        one_shot("app", IDLE)
            .main(fields)
            .spec(json!({"initContainers": [server]})),
    );
    ns.event("app", "LifecycleHTTPFallback", "HTTP");
}

#[test]
fn https_probes_pass_with_a_p521_key_and_over_http_2() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let key = host.path.join("key.pem").display().to_string();
    let curve = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
    ns.sandbox.sh(&format!(
        "openssl req -x509 {curve} -nodes -subj /CN=test -keyout '{key}' -out '{key}.crt'"
    ));
    let serve = |port, version| {
        let command = format!(
            "openssl s_server -www -accept 127.0.0.1:{port} -{version} -key '{key}' -cert \
             '{key}.crt'"
        );
        Daemon::start(&ns, port, &command)
    };
    let _servers = [serve(18_452, "tls1_2"), serve(18_453, "tls1_3")];
    let asks = |port, path| {
        let get = json!({"scheme": "HTTPS", "host": "127.0.0.1", "port": port, "path": path});
        json!({"readinessProbe": probe(json!({"httpGet": get}))})
    };
    // The API server prefers HTTP/2.
    let pod = idle_pod("app").main(asks(6443, "/readyz"));
    ns.run(
        pod.plus(container("old", IDLE).with(asks(18_452, "/")))
            .plus(container("new", IDLE).with(asks(18_453, "/"))),
    );
}
