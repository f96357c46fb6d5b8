//! Claims, on `local` and `hostPath` volumes that the tests make and bind by hand.

mod ours;

use super::support::*;
use crate::harness::*;

const VOLUMES: &str = "/api/v1/persistentvolumes";
const SCRIPT_OF_OWNERS: &str = "cd /data; stat -c '%n %g %a' . old old/file";

fn on_node(node: &str) -> Value {
    let term = json!({
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}],
    });
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

fn claim_spec() -> Value {
    json!({
        "storageClassName": "",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Mi"}},
    })
}

fn volume(name: &str, spec: Value) -> Value {
    let usual = json!({"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"]});
    object("PersistentVolume", name)
        .spec(usual)
        .spec(on_node(NODE))
        .spec(spec)
}

/// A volume on the new folder `name` of `host`.
fn local(ns: &Namespace, host: &HostDir, name: &str) -> Value {
    std::fs::create_dir(host.path.join(name)).unwrap();
    volume(
        &format!("{}-{name}", ns.name),
        json!({"local": {"path": host.path.join(name)}}),
    )
}

/// Makes `volume` for a claim that exists, and waits for the binding.
fn supply(ns: &Namespace, claim: &str, volume: Value) {
    let api = &ns.sandbox.api;
    let claims = ns.path("persistentvolumeclaims");
    let uid = api
        .wait(&claims, claim, "the claim", |_| true)
        .uid()
        .to_owned();
    api.post(
        VOLUMES,
        &volume.spec(json!({"claimRef": {"namespace": ns.name, "name": claim, "uid": uid}})),
    );
    api.wait(&claims, claim, "the binding", |claim| {
        claim.phase() == "Bound"
    });
}

fn bind(ns: &Namespace, claim: &str, volume: Value) {
    let spec = claim_spec().with(json!({"volumeMode": volume["spec"]["volumeMode"]}));
    ns.sandbox.api.post(
        &ns.path("persistentvolumeclaims"),
        &object("PersistentVolumeClaim", claim).spec(spec),
    );
    supply(ns, claim, volume);
}

/// Mounts the claim at `/CLAIM`. The pod bypasses the scheduler, which would hold back some of
/// these.
fn using(pod: Value, claim: &str) -> Value {
    pod.volume(
        claim,
        json!({"persistentVolumeClaim": {"claimName": claim}}),
    )
    .spec(json!({"nodeName": NODE}))
}

#[test]
fn data_outlasts_its_pods_and_can_be_mounted_in_part_or_read_only() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    bind(
        &ns,
        "local",
        local(&ns, &host, "local").spec(json!({"mountOptions": ["noexec"]})),
    );
    let source = json!({"hostPath": {"path": host.path.join("host"), "type": "DirectoryOrCreate"}});
    let gid = json!({"annotations": {"pv.beta.kubernetes.io/gid": "4321"}});
    bind(&ns, "host", volume(&ns.name, source).metadata(gid));
    let part = |name: &str| {
        json!({
            "name": name,
            "mountPath": format!("/part-of-{name}"),
            "subPath": "part",
        })
    };
    let script = "echo one >/part-of-local/file; echo two >/part-of-host/file; id -G";
    let writer =
        one_shot("writer", script).main(json!({"volumeMounts": [part("local"), part("host")]}));
    let output = ns.output_of(using(using(writer, "local"), "host"));
    assert!(
        output.contains(" 4321") && output.lines().count() == 1,
        "{output}"
    );
    let folder = ns
        .sandbox
        .folder
        .join("kubelet/pods")
        .join(ns.pod("writer").uid());
    ns.delete("writer");
    eventually("the pod's folder to go", || {
        (!folder.exists()).then_some(())
    });
    assert_eq!(
        host.read("local/part/file") + &host.read("host/part/file"),
        "one\ntwo\n"
    );

    let frozen =
        |name: &str| json!({"persistentVolumeClaim": {"claimName": name, "readOnly": true}});
    let script =
        "cat /local/part/file /host/part/file; touch /local/new /host/new 2>&1 | grep -c Read-only";
    let reader = one_shot("reader", script)
        .volume("local", frozen("local"))
        .volume("host", frozen("host"));
    assert_lines(&ns.output_of(reader), &["one", "two", "2"]);
}

#[test]
fn a_local_volume_is_given_to_the_fs_group_as_the_policy_says() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    bind(&ns, "data", local(&ns, &host, "data"));
    let on_host = |script: &str| {
        ns.sandbox
            .sh(&format!("cd {}; {script}", host.path.display()))
    };
    on_host("mkdir -m 700 data/old; touch outside data/old/file; ln -s $PWD/outside data/link");
    on_host("chmod 755 data; chmod 600 outside data/old/file");
    let owners = |name: &str, policy: &str| {
        let security = json!({"runAsUser": 1000, "fsGroup": 2000, "fsGroupChangePolicy": policy});
        let output = ns.output_of(
            using(one_shot(name, SCRIPT_OF_OWNERS), "data")
                .spec(json!({"securityContext": security})),
        );
        ns.delete(name);
        output
    };
    let given = [". 2000 2775", "old 2000 2770", "old/file 2000 660"];
    assert_lines(&owners("first", "OnRootMismatch"), &given);
    assert_eq!(on_host("stat -c '%g %a' outside"), "0 600");
    on_host("chgrp 0 data/old/file");
    assert_contains(&owners("trusting", "OnRootMismatch"), "old/file 0 660");
    assert_lines(&owners("thorough", "Always"), &given);
}

#[test]
fn a_pod_waits_for_its_claim_and_for_a_volume_of_its_own_node() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    bind(
        &ns,
        "far",
        local(&ns, &host, "far").spec(on_node("elsewhere")),
    );
    let claim = object("PersistentVolumeClaim", "late")
        .spec(claim_spec().with(json!({"storageClassName": ns.name})));
    ns.create([
        claim,
        using(idle_pod("early"), "late"),
        using(idle_pod("astray"), "far"),
    ]);
    ns.event("early", "FailedMount", "PVC is not bound");
    ns.event("astray", "FailedMount", "NodeAffinity check failed");
    supply(
        &ns,
        "late",
        local(&ns, &host, "late").spec(json!({"storageClassName": ns.name})),
    );
    ns.ready("early");
    assert_eq!(ns.pod("astray").phase(), "Pending");
}

#[test]
fn an_ephemeral_volume_takes_only_the_claim_that_its_pod_owns() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    bind(&ns, "thief-scratch", local(&ns, &host, "others"));
    let source = json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}});
    let user = |name| one_shot(name, "echo mine >/scratch/file").volume("scratch", source.clone());
    ns.create([user("owner"), user("thief").spec(json!({"nodeName": NODE}))]);
    supply(&ns, "owner-scratch", local(&ns, &host, "own"));
    ns.output("owner");
    ns.event("thief", "FailedMount", "pod is not owner");
    assert_eq!(
        [host.read("own/file"), host.read("others/file")],
        ["mine\n", ""]
    );
}
