//! Someone who may write ConfigMaps in `kube-system` gets no token, no trust and no key by that.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage};

use super::super::machine::{Cluster, DATA, Machine};
use super::{kubectl_as, kubectl_to};
use crate::harness::*;

const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const HOUR: Duration = Duration::from_secs(3600);

/// Sends what `plimsoll join` would.
fn join(from: &Machine, token: &str, role: &str, keeps_a_key_ring: bool) -> Outcome {
    let application = json!({
        "token": token, "name": "newcomer", "role": role, "addresses": ["192.0.2.77"], "claim": "",
        "keeps_a_key_ring": keeps_a_key_ring,
    });
    let mut post = kubectl_to(
        from,
        "192.0.2.1:6445",
        &[
            "--token=none",
            "-v=8",
            "create",
            "--raw=/v1/join",
            "-f",
            "-",
        ],
    );
    post.run_with(application.to_string().as_bytes())
}

pub fn no_config_map_makes_a_token(cluster: &Cluster) {
    let first = cluster.machine(0);
    let worker = cluster.machine(2);
    let invite = |command: &str| {
        let token = first
            .plimsoll(command)
            .success()
            .split(' ')
            .nth(4)
            .unwrap()
            .to_owned();
        (format!("{MAPS}/plimsoll-token-{}", &token[..8]), token)
    };
    let refused = |token: &str, role| {
        let error = join(&worker, token, role, true).failure();
        assert!(
            error.contains("isn't as a control-plane node signed it"),
            "{error}"
        );
    };

    let secret = "1".repeat(32);
    let digest = first.sh(&format!("printf {secret} | sha256sum | cut -c-64"));
    let data =
        json!({"sha256": digest, "role": "control-plane", "expires": "9999-01-01T00:00:00Z"});
    cluster.api.post(
        MAPS,
        &object("ConfigMap", "plimsoll-token-00000000").with(json!({"data": data})),
    );
    refused(&format!("00000000.{secret}"), "control-plane");
    refused(&format!("00000000.{secret}"), "worker");

    let (path, token) = invite("token");
    cluster
        .api
        .patch(&path, &json!({"data": {"role": "control-plane"}}));
    refused(&token, "control-plane");

    let (path, token) = invite("token --control-plane");
    assert!(
        join(&worker, &token, "control-plane", false)
            .failure()
            .contains("can't read encrypted Secrets")
    );
    let copy = cluster
        .api
        .get(&path)
        .metadata(json!({"resourceVersion": null}));
    cluster.kubectl(&["delete", "--raw", &path]);
    cluster.api.post(MAPS, &copy);
    refused(&token, "control-plane");
    assert!(cluster.api.find("/api/v1/nodes/newcomer").is_none());
}

pub fn no_config_map_adds_an_authority(cluster: &Cluster) {
    let first = cluster.machine(0);
    let worker = cluster.machine(2);
    let stranger = Authority::generate("stranger", HOUR).unwrap();
    let shared = format!("{MAPS}/plimsoll-cluster");
    let trusted = worker.sh(&format!("cat {DATA}/pki/ca.crt"));
    let servers = || worker.status()["controlPlanes"].clone();
    eventually("the worker to know both servers", || {
        (servers().items().len() == 2).then_some(())
    });

    // While the control plane's hosts are stopped, nothing corrects the forged ConfigMap.
    let hosts = [0, 1].map(|number| (cluster.machine(number), cluster.machine(number).host_pid()));
    let signal = |name: &str| {
        for (machine, pid) in &hosts {
            machine.sh(&format!("kill -{name} {pid}"));
        }
    };
    signal("STOP");
    let trust = format!("{trusted}\n{}", stranger.certificate());
    let rotation = json!({"step": 1, "turn": worker.name, "trust": trust, "unfinished": true});
    let forged = json!({
        "rotation": rotation.to_string(),
        "servers": r#"["192.0.2.77"]"#,
        "epoch": r#""forged""#,
    });
    cluster
        .api
        .patch(&shared, &json!({"data": forged, "immutable": true}));
    eventually("the worker to see it", || {
        worker
            .log("host")
            .contains("ignoring servers in the ConfigMap")
            .then_some(())
    });
    signal("CONT");
    let is_mended = |map: &Value| map["data"]["servers"] == r#"["192.0.2.1","192.0.2.2"]"#;
    cluster.api.wait(
        MAPS,
        "plimsoll-cluster",
        "the hosts to put it right",
        is_mended,
    );
    assert_eq!(worker.sh(&format!("cat {DATA}/pki/ca.crt")), trusted);
    assert_eq!(
        (
            servers().items().len(),
            worker.status()["restarts"].items().len()
        ),
        (2, 0)
    );

    // The API server keeps any authority that it finds in this ConfigMap, and publishes it along
    // with its own.
    let published = format!("{MAPS}/extension-apiserver-authentication");
    let key = "requestheader-client-ca-file";
    let both = format!(
        "{}{}",
        cluster.api.get(&published)["data"][key].text(),
        stranger.certificate()
    );
    cluster.api.patch(&published, &json!({"data": {key: both}}));
    let proxy = CertificateSpec {
        user: "front-proxy-client",
        group: None,
        hosts: &[],
        usage: CertificateUsage::Client,
    };
    let file = cluster.folder.join("stranger.pem").display().to_string();
    std::fs::write(&file, stranger.issue(proxy, HOUR).unwrap().bundle()).unwrap();
    // After a restart, the metrics server is sure to have read the ConfigMap.
    for verb in ["stop-part", "start-part"] {
        cluster
            .control(verb)
            .args(["metrics", "--node", "node0"])
            .run()
            .success();
    }
    let args = [
        "--tls-server-name=plimsoll-metrics.kube-system.svc",
        "-v=8",
        "get",
        "--raw=/apis/metrics.k8s.io",
    ];
    let error = kubectl_as(&first, "127.0.0.1:10261", &file, &args).failure();
    assert!(
        error.contains("UnknownIssuer") || first.log("metrics").contains("UnknownIssuer"),
        "{error}"
    );
}

pub fn no_config_map_widens_a_workers_certificate(cluster: &Cluster) {
    const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let worker = cluster.machine(2);
    let uid = cluster.api.get("/api/v1/nodes/node2").uid().to_owned();
    let record = json!({
        "name": "node2",
        "uid": uid,
        "role": "worker",
        "addresses": ["192.0.2.3", "10.96.0.1"],
    });
    cluster.api.patch(
        &format!("{MAPS}/plimsoll-node-node2"),
        &json!({"data": {"record": record.to_string()}}),
    );
    let hosts = &["10.96.0.1"];
    let request = CertificateSpec {
        user: "system:node:node2",
        group: Some("system:nodes"),
        hosts,
        usage: CertificateUsage::Server,
    };
    let pem = request.to_signing_request(&uid).unwrap().request;
    let request = json!({
        "metadata": {"name": "as-the-api-server"},
        "spec": {
            "request": BASE64_STANDARD.encode(pem),
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
        },
    });
    let config = format!("--kubeconfig={DATA}/config/node.kubeconfig");
    let mut create = worker.command(&["kubectl", &config, "create", "--raw", REQUESTS, "-f", "-"]);
    create.run_with(request.to_string().as_bytes()).success();
    let decided = cluster
        .api
        .wait(REQUESTS, request.name(), "an approval or a denial", |it| {
            it.is("Approved") || it.is("Denied")
        });
    assert!(decided.is("Denied"), "{decided}");
}

pub fn only_a_control_plane_gets_the_keys(cluster: &Cluster) {
    let second = cluster.machine(1);
    let worker = cluster.machine(2);
    let port = "192.0.2.1:6445";
    let get = |from, name: &str| {
        kubectl_as(
            from,
            port,
            &format!("{DATA}/pki/{name}.pem"),
            &["get", "--raw=/v1/keys"],
        )
    };
    assert!(
        get(&second, "apiserver-etcd-client")
            .success()
            .contains("PRIVATE KEY")
    );
    for refusal in [
        get(&second, "admin"),
        get(&worker, "node"),
        kubectl_to(&worker, port, &["--token=none", "get", "--raw=/v1/keys"]).run(),
        kubectl_to(
            &worker,
            port,
            &[
                "--token=none",
                "create",
                "--raw=/v1/tokens",
                "-f",
                "/dev/null",
            ],
        )
        .run(),
    ] {
        let error = refusal.failure();
        assert!(error.contains("logged in"), "{error}");
    }
}
