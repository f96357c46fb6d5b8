//! `down --purge` on nodes that hold persistent volumes.

use super::machine::{Cluster, DATA, Machine};
use crate::harness::*;

/// Runs a pod that writes into a new claim, and returns the volume's name.
fn write_into_a_claim(ns: &Namespace, machine: &Machine) -> String {
    let name = format!("on-{}", machine.name);
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    ns.create([object("PersistentVolumeClaim", &name).spec(spec)]);
    ns.run(idle_pod(&name).spec(machine.node_selector()).volume(
        "data",
        json!({"persistentVolumeClaim": {"claimName": name}}),
    ));
    ns.exec(&name, "echo precious >/data/file");
    ns.sandbox
        .api
        .get(&ns.path(&format!("persistentvolumeclaims/{name}")))["spec"]["volumeName"]
        .text()
        .into()
}

fn purge(machine: &Machine, answer: &str) -> Outcome {
    machine
        .command(&["plimsoll", "down", "--purge"])
        .run_with(answer.as_bytes())
}

/// This leaves both machines empty.
pub fn a_purge_asks_before_it_deletes_volumes(cluster: &Cluster) {
    let ns = cluster.namespace();
    let [first, worker] = [0, 1].map(|number| cluster.machine(number));
    let [on_first, on_worker] = [&first, &worker].map(|machine| write_into_a_claim(&ns, machine));
    first.sh(&format!("mkdir {DATA}/by-hand /run/elsewhere"));
    for (name, path) in [
        ("by-hand", &*format!("{DATA}/by-hand")),
        ("elsewhere", "/run/elsewhere"),
    ] {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Mi"},
            "hostPath": {"path": path},
        });
        cluster.api.post(
            "/api/v1/persistentvolumes",
            &object("PersistentVolume", name).spec(spec),
        );
    }

    for (machine, volume, answer) in [(&first, &on_first, ""), (&worker, &on_worker, "no\n")] {
        let said = purge(machine, answer).failure();
        assert!(
            said.contains(volume) && said.contains(&format!("{}/on-{}", ns.name, machine.name)),
            "{said}"
        );
        assert!(
            said.contains("nothing was changed") && !said.contains("elsewhere"),
            "{said}"
        );
        assert_eq!(
            said.contains("by-hand"),
            machine.name == first.name,
            "{said}"
        );
        assert_eq!(machine.status()["state"], "ready");
        assert_eq!(
            ns.exec(&format!("on-{}", machine.name), "cat /data/file"),
            "precious"
        );
    }

    // A purge also asks when the cluster is stopped, and on a worker that can't reach the API
    // server.
    first.signal_host("TERM");
    for (machine, volume) in [(&first, &on_first), (&worker, &on_worker)] {
        assert!(purge(machine, "\n").failure().contains(volume));
        assert_eq!(
            machine.sh(&format!("cat /var/lib/plimsoll-volumes/{volume}/file")),
            "precious"
        );
    }

    let beside_another_agent = "busybox httpd -f -p 10250 & trap \"kill $!\" EXIT
        until ss -ltn | grep -q :10250; do sleep 0.1; done; plimsoll down";
    let said = first
        .command(&["sh", "-c", beside_another_agent])
        .run()
        .failure();
    assert!(said.contains("another node agent runs here"), "{said}");

    purge(&worker, "Yes\r\n").success();
    let forced = first.plimsoll("down --purge --force");
    assert!(forced.stderr.contains(&on_first), "{}", forced.stderr);
    forced.success();
    for machine in [first, worker] {
        assert_eq!(
            machine.sh(&format!(
                "find /var/lib/plimsoll-volumes {DATA} -mindepth 1"
            )),
            ""
        );
    }
}
