//! Replacing the key that signs service accounts' tokens.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::super::machine::{Cluster, DATA, Machine};
use super::{kubectl_as, kubectl_to};
use crate::harness::*;

const POD_TOKEN: &str = "cat /var/run/secrets/kubernetes.io/serviceaccount/token";

pub(super) fn is_accepted(machine: &Machine, token: &str) -> bool {
    let outcome = kubectl_to(
        machine,
        "127.0.0.1:6443",
        &["--token", token, "get", "--raw=/api"],
    )
    .run();
    assert!(
        outcome.status.success() || outcome.stderr.contains("logged in"),
        "{}",
        outcome.stderr
    );
    outcome.status.success()
}

/// kube-controller-manager's signer leaves the Node's UID out of a certificate. The worker keeps
/// such a certificate for the scenarios that follow.
pub fn a_worker_with_a_certificate_from_upstreams_signer_renews(cluster: &Cluster) {
    let worker = cluster.machine(2);
    let gets_tokens = || {
        let post = ["create", "--raw=/v1/tokens", "-f", "/dev/null"];
        assert!(
            kubectl_as(
                &worker,
                "192.0.2.1:6445",
                &format!("{DATA}/pki/node.pem"),
                &post
            )
            .success()
            .contains("dns")
        );
    };
    let renew = |name: &str| {
        worker.sh(&format!("rm {DATA}/pki/{name}.pem"));
        worker.signal_host("KILL");
        eventually("a new certificate", || {
            worker
                .sh(&format!("find {DATA}/pki -name {name}.pem"))
                .lines()
                .next()
                .map(drop)
        });
        worker.ready();
    };
    let run_controllers = |program: &str| {
        let control = |verb: &str, node: &str, more: &[&str]| {
            cluster
                .control(verb)
                .args(["controllers", "--node", node])
                .args(more)
                .run()
                .success();
        };
        for node in ["node0", "node1"] {
            control("stop-part", node, &[]);
        }
        control("start-part", "node0", &["--program", program]);
        if program == "ours" {
            control("start-part", "node1", &[]);
        }
    };
    gets_tokens();
    run_controllers("upstream");
    renew("node");
    run_controllers("ours");
    let own = plimsoll_pki::CertificateInfo::parse(&worker.sh(&format!("cat {DATA}/pki/node.pem")))
        .unwrap();
    assert_eq!(own.uid, None);
    renew("node-serving");
    gets_tokens();
}

pub fn no_token_ends_until_its_key_is_retired(cluster: &Cluster) {
    let ns = cluster.namespace();
    let [first, second, worker] = [0, 1, 2].map(|number| cluster.machine(number));
    let accepted_by_each =
        |token: &str| [&first, &second].map(|machine| is_accepted(machine, token));
    let legacy =
        object("Secret", "legacy").with(json!({"type": "kubernetes.io/service-account-token"}));
    ns.create([
        legacy.metadata(json!({"annotations": {"kubernetes.io/service-account.name": "default"}}))
    ]);
    let legacy_token = |other_than: &str| {
        let token = |secret: &Value| {
            String::from_utf8(
                BASE64_STANDARD
                    .decode(secret["data"]["token"].text())
                    .unwrap(),
            )
            .unwrap()
        };
        let is_filled = |secret: &Value| !["", other_than].contains(&&*token(secret));
        token(
            &cluster
                .api
                .wait(&ns.path("secrets"), "legacy", "its token", is_filled),
        )
    };
    let hosts_tokens = || {
        let files = [
            (&first, "proxy"),
            (&second, "dns"),
            (&worker, "proxy"),
            (&worker, "dns"),
            (&worker, "recovery"),
        ];
        files.map(|(machine, name)| machine.sh(&format!("cat {DATA}/pki/{name}.token")))
    };
    ns.run(idle_pod("older").spec(worker.node_selector()));
    let old = [
        ns.exec("older", POD_TOKEN),
        legacy_token(""),
        hosts_tokens()[4].clone(),
    ];
    assert!(
        first
            .plimsoll("certs retire")
            .stderr
            .contains("No former key")
    );

    second
        .change_keys("certs rotate --service-account-key --timeout 10m")
        .success();
    for token in &old {
        assert_eq!(accepted_by_each(token), [true; 2]);
    }
    // A pod's time of creation is in whole seconds.
    let changed = jiff::Timestamp::now().as_second();
    eventually("the next second", || {
        (jiff::Timestamp::now().as_second() > changed).then_some(())
    });
    ns.run(idle_pod("newer").spec(first.node_selector()));
    assert!(
        first
            .plimsoll("status")
            .success()
            .contains("see `plimsoll certs retire`")
    );
    let holders = eventually("every node to have new tokens", || {
        Some(first.plimsoll("certs retire").failure()).filter(|holders| !holders.contains("Node "))
    });
    let holders: Vec<_> = holders
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .collect();
    assert_eq!(
        holders,
        [
            format!("Secret {}/legacy", ns.name),
            format!("Pod {}/older", ns.name)
        ]
    );

    let forced = first.change_keys("certs retire --force --timeout 10m");
    assert!(forced.stderr.contains(holders[1]), "{}", forced.stderr);
    forced.success();
    for token in &old {
        assert_eq!(accepted_by_each(token), [false; 2]);
    }
    for token in hosts_tokens()
        .into_iter()
        .chain([ns.exec("newer", POD_TOKEN), legacy_token(&old[1])])
    {
        assert_eq!(accepted_by_each(&token), [true; 2]);
    }
    // This works only if the controllers, CoreDNS and kube-proxy each have a valid token.
    ns.create(super::super::machine::web("web", &first));
    let call = "until timeout 2 wget -qO /dev/null http://web:8080 2>&-; do sleep 1; done; echo ok";
    assert_eq!(
        ns.output_of(one_shot("caller", call).spec(worker.node_selector())),
        "ok"
    );
    ns.kubectl(&[
        "delete",
        "deployments,pods,secrets",
        "--all",
        "--wait=false",
    ]);
}
