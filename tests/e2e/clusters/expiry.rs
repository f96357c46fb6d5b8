//! A cluster whose certificates have all expired comes back, and the recovery token that allows
//! this can do nothing else.

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::{CertificateSpec, CertificateUsage};

use super::machine::{Cluster, DATA, Machine, restarts, web};
use crate::harness::*;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const RECOVERY: &str = "system:serviceaccount:kube-system:plimsoll-recovery";

pub fn a_cluster_that_was_off_comes_back(cluster: &Cluster) {
    let ns = cluster.namespace();
    let machines = cluster.machines();
    ns.create(web("web", &machines[1]));
    let pods = ns.pods();
    pods.wait("the pod", |pod| pod.is("Ready"));
    machines.iter().rev().for_each(Machine::cut_power);
    let off = jiff::Timestamp::now();
    eventually("every leaf to expire", || {
        (off.duration_until(jiff::Timestamp::now()).as_secs() > 61).then_some(())
    });

    machines.iter().rev().for_each(Machine::boot);
    for machine in &machines {
        let status = machine.ready();
        assert!(
            restarts(&status)[0].starts_with("host: the machine lost power"),
            "{status}"
        );
    }
    pods.wait("the pod to return", |pod| {
        pod.is("Ready") && pod.restarts("main") == 1
    });
    assert_eq!(
        ns.output_of(
            one_shot(
                "caller",
                "until timeout 2 wget -qO /dev/null http://web:8080 2>&-; do sleep 1; done; echo \
                 ok"
            )
            .spec(machines[0].node_selector())
        ),
        "ok"
    );
    let is_recovery = |it: &Value| {
        it["spec"]["username"] == RECOVERY && it["metadata"]["creationTimestamp"].time() > off
    };
    assert!(
        cluster
            .api
            .list(REQUESTS)
            .iter()
            .any(|it| is_recovery(it) && it.is("Approved"))
    );
}

fn kubectl(machine: &Machine, identity: &str, args: &[&str], input: &str) -> Outcome {
    let config = format!("--kubeconfig={DATA}/config/{identity}.kubeconfig");
    machine
        .command(&["kubectl", &config])
        .args(args)
        .run_with(input.as_bytes())
}

pub fn a_worker_is_held_to_its_node(cluster: &Cluster) {
    let worker = cluster.machine(1);
    let uid = cluster.api.get("/api/v1/nodes/node1").uid().to_owned();
    let ask = |identity: &str, user: &str, hosts: &[&str]| {
        request_certificate(cluster, &uid, identity, user, hosts)
    };
    for identity in ["recovery", "node"] {
        assert_eq!(
            ask(identity, "system:node:node1", &[]),
            "It is for the Node that joined."
        );
        assert!(
            ask(identity, "system:node:node1", &["192.0.2.1"])
                .contains("the addresses that the node joined with")
        );
    }
    // With the node's own certificate, the API server refuses this already.
    assert!(
        ask("recovery", "system:node:node0", &[]).contains("the subject must be system:node:node1")
    );
    let rights = kubectl(
        &worker,
        "recovery",
        &[
            "auth",
            "can-i",
            "--list",
            "--no-headers",
            "-n",
            "kube-system",
        ],
        "",
    )
    .success();
    let resources = rights
        .lines()
        .filter(|line| !line.starts_with(' ') && !line.starts_with("selfsubject"));
    let resources: Vec<_> = resources
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        resources,
        ["certificatesigningrequests.certificates.k8s.io [] [] [create get list watch]"]
    );
    let record = "/api/v1/namespaces/kube-system/configmaps/plimsoll-node-node1";
    assert!(
        kubectl(&worker, "node", &["delete", "--raw", record], "")
            .failure()
            .contains("Forbidden")
    );

    // While its certificate is valid, the worker can create a Node of its name again. That Node has
    // another UID, and gets no certificate.
    let expiry = || {
        worker.status()["certificates"]
            .items()
            .iter()
            .find(|it| it["name"] == "node")
            .unwrap()["expires"]
            .clone()
    };
    let is_fresh = || {
        jiff::Timestamp::now()
            .duration_until(expiry().text().parse().unwrap())
            .as_secs()
            > 40
    };
    eventually("a fresh certificate", || is_fresh().then_some(()));
    cluster.kubectl(&["delete", "node", "node1"]);
    kubectl(
        &worker,
        "node",
        &["create", "--raw", "/api/v1/nodes", "-f", "-"],
        &object("Node", "node1").to_string(),
    )
    .success();
    assert!(ask("node", "system:node:node1", &[]).contains("was deleted"));
    let is_refused = || {
        kubectl(&worker, "recovery", &["get", "--raw", REQUESTS], "")
            .stderr
            .contains("logged in")
    };
    eventually("the recovery token to end", || is_refused().then_some(()));
}

/// Makes a signing request with one of the worker's credentials, for the Node with this UID.
/// Returns the message of its approval or denial.
fn request_certificate(
    cluster: &Cluster,
    uid: &str,
    identity: &str,
    user: &str,
    hosts: &[&str],
) -> String {
    let worker = cluster.machine(1);
    let request = CertificateSpec {
        user,
        group: Some("system:nodes"),
        hosts,
        usage: CertificateUsage::Client,
    };
    let (signer, usage) = if hosts.is_empty() {
        ("kube-apiserver-client-kubelet", "client auth")
    } else {
        ("kubelet-serving", "server auth")
    };
    let spec = json!({
        "request": BASE64_STANDARD.encode(request.to_signing_request(uid).unwrap().request),
        "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage],
    });
    let object = json!({"metadata": {"generateName": "test-"}, "spec": spec}).to_string();
    let made: Value = serde_json::from_str(
        &kubectl(
            &worker,
            identity,
            &["create", "--raw", REQUESTS, "-f", "-"],
            &object,
        )
        .success(),
    )
    .unwrap();
    let decided = cluster
        .api
        .wait(REQUESTS, made.name(), "an approval or a denial", |it| {
            it.is("Approved") || it.is("Denied")
        });
    decided["status"]["conditions"][0]["message"]
        .text()
        .to_owned()
}
