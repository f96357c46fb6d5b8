//! `plimsoll certs rotate --ca`, which replaces the cluster's certificate authorities.

use super::machine::{Cluster, DATA, Machine, restarts};
use crate::harness::*;

pub fn the_authority_is_replaced_in_stages(cluster: &Cluster) {
    let ns = cluster.namespace();
    let machines = cluster.machines();
    let first = &machines[0];
    let worker = machines.last().unwrap();
    let pod = ns.run(idle_pod("bystander").spec(worker.node_selector()));
    let before: Vec<_> = machines.iter().map(|machine| machine.status()).collect();
    let old = cluster.folder.join("old-admin.pem").display().to_string();
    first.sh(&format!("cp {DATA}/pki/admin.pem '{old}'"));
    let as_old = || request_as(first, &old);

    // An earlier rotation was cut short and left this record, encrypted with a key that has since
    // been replaced.
    let left = json!({"key": "dropped", "nonce": vec![0; 12], "data": ""});
    super::keys::etcdctl(first, &format!("put /plimsoll/rotations/1 '{left}'"));

    interrupt_a_rotation(first, worker);
    first
        .change_keys("certs rotate --ca --until trust")
        .success();
    assert_eq!(authorities(&worker.status()), 2);
    as_old().success();
    ns.until(
        "bystander",
        "test $(grep -c BEGIN /var/run/secrets/kubernetes.io/serviceaccount/ca.crt) = 2",
    );

    first
        .change_keys("certs rotate --ca --until sign")
        .success();
    first.change_keys("certs rotate --ca").success();
    assert!(as_old().failure().contains("logged in"));
    for (machine, before) in machines.iter().zip(&before) {
        let after = machine.status();
        assert_all_was_reissued(before, &after);
    }
    cluster.wait_for_heartbeat(worker);
    assert_eq!(
        ns.exec(
            "bystander",
            "grep -c BEGIN /var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
        ),
        "1"
    );
    assert_eq!(ns.pod("bystander").container("main"), pod.container("main"));
    let has_usage = || {
        block_on(
            cluster
                .api
                .client
                .get_text("/apis/metrics.k8s.io/v1beta1/nodes"),
        )
        .is_ok_and(|all| all.contains(&worker.name))
    };
    eventually("metrics through the new front proxy", || {
        has_usage().then_some(())
    });
    assert_eq!(
        ns.output_of(one_shot(
            "after",
            "until nslookup kubernetes.default.svc.cluster.local >/dev/null; do sleep 1; done; \
             echo ok"
        )),
        "ok"
    );
}

/// Calls the machine's own API server with a client certificate.
fn request_as(machine: &Machine, certificate: &str) -> Outcome {
    super::keys::kubectl_as(
        machine,
        "127.0.0.1:6443",
        certificate,
        &["get", "--raw", "/api"],
    )
}

/// How many cluster authorities a node trusts, by its status.
fn authorities(status: &Value) -> usize {
    let certificates = status["certificates"].items().iter();
    certificates.filter(|it| it["name"] == "ca").count()
}

/// Kills the command in the middle of a stage, while the worker is cut off.
fn interrupt_a_rotation(first: &Machine, worker: &Machine) {
    worker.set_connected(false);
    first.sh(
        "plimsoll certs rotate --ca --timeout 10m >>/var/log/plimsoll/host.log 2>&1 & echo $! \
         >/run/driver",
    );
    eventually("the worker's turn", || {
        first
            .log("host")
            .contains(&format!("Stage trust: {}", worker.name))
            .then_some(())
    });
    first.sh("kill -9 $(cat /run/driver)");
    let stuck = first.plimsoll("certs rotate --ca --timeout 1s").failure();
    assert!(
        stuck.contains(&format!("{} hasn't taken the stage trust", worker.name)),
        "{stuck}"
    );
    assert_eq!(
        (
            first.status()["rotation"].text(),
            authorities(&first.status())
        ),
        ("trust", 2)
    );
    worker.set_connected(true);
}

/// Compares a node's status before and after. Only the parts that can't reload their trust may have
/// restarted.
fn assert_all_was_reissued(before: &Value, after: &Value) {
    assert_eq!((authorities(after), &after["rotation"]), (1, &Value::Null));
    for (new, old) in after["certificates"]
        .items()
        .iter()
        .zip(before["certificates"].items())
    {
        assert!(
            new["issuer"].is_string() && new["issuer"] != old["issuer"],
            "{new}"
        );
    }
    for part in ["node", "scheduler", "controllers", "metrics", "containerd"] {
        assert_eq!(after["parts"][part], before["parts"][part], "{part}");
    }
    let new = restarts(after).split_off(restarts(before).len());
    assert!(
        new.iter()
            .all(|restart| restart.contains("the authority is being replaced")),
        "{new:?}"
    );
    assert_eq!(
        new.iter()
            .filter(|restart| restart.starts_with("proxy: "))
            .count(),
        2,
        "{new:?}"
    );
}
