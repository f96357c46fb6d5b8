//! The encryption of Secrets in etcd: in a new cluster, in one that is upgraded to it, and when the
//! key is replaced.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::super::machine::{Cluster, DATA, KEY_CHANGE_LIMIT, Machine};
use super::recovery::{SNAPSHOT_IN_MID_CHANGE, SNAPSHOT_OF_FORMAT_1};
use super::{etcdctl, key_status, kubectl_here};
use crate::harness::*;

fn control_planes(cluster: &Cluster) -> [Machine<'_>; 2] {
    [0, 1].map(|number| cluster.machine(number))
}

/// Whether the text is anywhere in the files of this machine's etcd.
pub(super) fn etcd_holds(machine: &Machine, text: &str) -> bool {
    !machine
        .sh(&format!("grep -rlF -e '{text}' {DATA}/etcd || true"))
        .is_empty()
}

fn create(machine: &Machine, name: &str) {
    kubectl_here(
        machine,
        &[
            "create",
            "secret",
            "generic",
            name,
            &format!("--from-literal=word=word-of-{name}"),
        ],
    )
    .success();
}

/// The machine's API server may be restarting, but once it answers it must be able to read the
/// Secret.
#[track_caller]
pub(super) fn assert_reads(machine: &Machine, name: &str) {
    let get = || {
        kubectl_here(
            machine,
            &[
                "get",
                "secret",
                name,
                "-o=go-template={{.data.word | base64decode}}",
            ],
        )
    };
    let has_answered =
        |outcome: &Outcome| outcome.status.success() || outcome.stderr.contains("Internal error");
    assert_eq!(
        eventually("an answer", || Some(get()).filter(has_answered)).success(),
        format!("word-of-{name}")
    );
}

fn key_ring(machine: &Machine) -> Value {
    serde_json::from_str(&machine.sh(&format!("cat {DATA}/pki/keys.json"))).unwrap()
}

fn format(machine: &Machine) -> Value {
    serde_json::from_str::<Value>(&machine.sh(&format!("cat {DATA}/node.json"))).unwrap()["format"]
        .take()
}

/// Waits until no change of keys is under way, and returns the name of the key for Secrets.
pub(super) fn settled_key(machine: &Machine) -> String {
    let is_settled = |keys: &Value| keys["secretsKey"].is_string() && keys["changing"].is_null();
    eventually_within(KEY_CHANGE_LIMIT, "the change to end", || {
        Some(key_status(machine)).filter(is_settled)
    })["secretsKey"]
        .text()
        .into()
}

pub fn a_new_cluster_encrypts_from_the_start(cluster: &Cluster) {
    let [first, second] = control_planes(cluster);
    create(&first, "new");
    kubectl_here(
        &first,
        &[
            "create",
            "configmap",
            "plain",
            "--from-literal=word=word-of-a-map",
        ],
    )
    .success();
    let key = key_ring(&first)["keys"][settled_key(&first)]["secret"]
        .text()
        .to_owned();
    for machine in [&first, &second] {
        assert_reads(machine, "new");
        eventually("etcd to have written", || {
            etcd_holds(machine, "word-of-a-map").then_some(())
        });
        assert!(!etcd_holds(machine, "word-of-new") && !etcd_holds(machine, &key));
        assert_eq!(format(machine), 2);
    }
    cluster.kubectl(&["delete", "secret", "new"]);
}

/// Stops both hosts with SIGSTOP, and makes the cluster as a version without encryption left it: no
/// key ring, nothing of ours in etcd, no signatures, and unencrypted Secrets. Returns the hosts'
/// process IDs.
fn turn_into_format_1(cluster: &Cluster, secrets: &[&str]) -> [String; 2] {
    let machines = control_planes(cluster);
    let hosts = machines.each_ref().map(|machine| {
        let host = machine.host_pid();
        machine.sh(&format!(
            r#"kill -STOP {host}; cd {DATA}; rm pki/keys.json
            sed -i 's/"format": 2/"format": 1/' node.json"#
        ));
        host
    });
    etcdctl(&machines[0], "del --prefix /plimsoll/");
    let unsigned =
        json!({"data": {"servers.signature": null, "rotation.signature": null, "rotation": null}});
    cluster.api.patch(
        "/api/v1/namespaces/kube-system/configmaps/plimsoll-cluster",
        &unsigned,
    );
    for name in secrets {
        let data = json!({"word": BASE64_STANDARD.encode(format!("word-of-{name}"))});
        let secret = object("Secret", name).metadata(json!({"namespace": "default", "uid": name}));
        let secret = secret.with(json!({"type": "Opaque", "immutable": true, "data": data}));
        etcdctl(
            &machines[0],
            &format!("put /registry/secrets/default/{name} '{secret}'"),
        );
    }
    hosts
}

pub fn a_cluster_of_format_1_migrates_once_all_are_upgraded(cluster: &Cluster) {
    let [first, second] = control_planes(cluster);
    let [first_host, second_host] = turn_into_format_1(cluster, &["old", "deleted"]);
    kubectl_here(&first, &["delete", "secret", "deleted"]).success();

    // The stopped host reports nothing, like one of an earlier version, while its API server runs
    // on.
    first.sh(&format!("kill -KILL {first_host}"));
    eventually("the first to report", || {
        (key_status(&first)["waitsFor"] == second.address).then_some(())
    });
    assert!(
        first
            .plimsoll("certs rotate --secrets-key --timeout 1s")
            .failure()
            .contains("runs this version")
    );
    create(&first, "meanwhile");
    assert_reads(&second, "meanwhile");
    assert!(etcd_holds(&first, "word-of-meanwhile"));
    assert_eq!(format(&first), 1, "the upgrade can still be undone");
    first
        .plimsoll(&format!("snapshot save {SNAPSHOT_OF_FORMAT_1}"))
        .success();
    assert!(
        first
            .sh(&format!("tar -xOf {SNAPSHOT_OF_FORMAT_1} cluster.json"))
            .contains(r#""format": 1"#)
    );

    // This report is what the second node leaves if it is upgraded and then downgraded.
    let report = json!({"step": 0, "hasOwnEncryption": false});
    etcdctl(
        &first,
        &format!("put /plimsoll/keys/nodes/{} '{report}'", second.address),
    );
    let says_why = || {
        first
            .plimsoll("status")
            .stdout
            .contains("192.0.2.2 doesn't run this version")
    };
    eventually("the first to ask the second itself", || {
        says_why().then_some(())
    });
    assert_eq!(etcdctl(&first, "get /plimsoll/keys/plan"), "");

    second.sh(&format!("kill -KILL {second_host}"));
    second.ready();
    settled_key(&first);
    let in_the_clear =
        ["old", "deleted"].map(|name| BASE64_STANDARD.encode(format!("word-of-{name}")));
    for machine in [&first, &second] {
        assert_reads(machine, "old");
        assert_reads(machine, "meanwhile");
        for text in in_the_clear
            .iter()
            .map(String::as_str)
            .chain(["word-of-meanwhile"])
        {
            assert!(!etcd_holds(machine, text), "{text} on {}", machine.name);
        }
        assert_eq!(format(machine), 2);
    }
    assert!(
        etcdctl(&first, "get /plimsoll/nodes/node2").contains("192.0.2.3"),
        "the worker's record was taken over"
    );
}

/// This needs a cluster with one control-plane node.
pub fn one_command_replaces_the_key(cluster: &Cluster) {
    let machine = cluster.machine(0);
    let old = settled_key(&machine);
    create(&machine, "kept");
    machine.spawn("certs rotate --secrets-key");
    let new = eventually_within(KEY_CHANGE_LIMIT, "another key", || {
        Some(settled_key(&machine)).filter(|key| *key != old)
    });
    assert_reads(&machine, "kept");
    assert!(key_ring(&machine)["keys"][&old].is_null());
    assert!(!etcd_holds(&machine, &format!("secretbox:v1:{old}")));
    assert!(etcd_holds(&machine, &format!("secretbox:v1:{new}")));
}

pub fn the_key_is_replaced_through_a_crash_in_each_stage(cluster: &Cluster) {
    let [first, second] = control_planes(cluster);
    let old = settled_key(&first);
    create(&first, "before");

    // A node that doesn't do its step holds up the change, and the other node goes on encrypting
    // with the old key.
    let host = second.host_pid();
    second.sh(&format!("kill -STOP {host}"));
    assert!(
        first
            .plimsoll("certs rotate --secrets-key --timeout 1s")
            .failure()
            .contains("goes on by itself")
    );
    eventually_within(KEY_CHANGE_LIMIT, "the second's turn", || {
        (key_status(&first)["waitsFor"] == second.address).then_some(())
    });
    create(&first, "trust");
    assert_reads(&second, "trust");
    assert_eq!(
        (
            &key_status(&first)["stage"],
            &key_status(&first)["secretsKey"]
        ),
        (&json!("trust"), &json!(old))
    );
    first
        .plimsoll(&format!("snapshot save {SNAPSHOT_IN_MID_CHANGE}"))
        .success();
    second.sh(&format!("kill -KILL {host}"));

    for (stage, victim) in [("sign", &first), ("retire", &second)] {
        let has_reached = |keys: Value| {
            keys["stage"] == stage
                || keys["secretsKey"] != old
                    && keys["secretsKey"].is_string()
                    && keys["stage"] != "sign"
        };
        eventually_within(KEY_CHANGE_LIMIT, stage, || {
            has_reached(key_status(&first)).then_some(())
        });
        victim.signal_host("KILL");
        for machine in [&first, &second] {
            assert_reads(machine, "before");
        }
    }
    let new = settled_key(&first);
    assert_ne!(new, old);
    for machine in [&first, &second] {
        machine.ready();
        for name in ["before", "trust"] {
            assert_reads(machine, name);
        }
        assert!(key_ring(machine)["keys"][&old].is_null());
        assert!(
            !etcd_holds(machine, &format!("secretbox:v1:{old}"))
                && etcd_holds(machine, &format!("secretbox:v1:{new}"))
        );
    }
}
