//! Claims, on `local` and `hostPath` volumes that the tests make and bind by hand.

use super::support::*;
use crate::harness::*;

const VOLUMES: &str = "/api/v1/persistentvolumes";
const SCRIPT_OF_OWNERS: &str = "cd /data; stat -c '%n %g %a' . old old/file";

fn on_node(node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

fn claim_spec() -> Value {
    json!({"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}})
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
    let (api, claims) = (&ns.sandbox.api, ns.path("persistentvolumeclaims"));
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
    let part = |name: &str| json!({"name": name, "mountPath": format!("/part-of-{name}"), "subPath": "part"});
    let script = "echo one >/part-of-local/file; echo two >/part-of-host/file; id -G; grep -c ' \
                  /local .*noexec' /proc/mounts";
    let writer =
        one_shot("writer", script).main(json!({"volumeMounts": [part("local"), part("host")]}));
    let output = ns.output_of(using(using(writer, "local"), "host"));
    assert!(
        output.contains(" 4321") && output.ends_with('1') && output.lines().count() == 2,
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

mod ours {
    use plimsoll_model::local_volumes::{FOLDER, PROVISIONER, RELEASED_PREFIX, REMOVED, REQUESTED};

    use super::*;

    #[test]
    fn other_kinds_of_volume_are_refused_by_name() {
        let ns = Namespace::shared();
        // Only the kind of the file is looked at, and the number is that of no device.
        let device = HostDir::new(&ns).path.join("device");
        ns.sandbox.sh(&format!("mknod {} b 0 1", device.display()));
        let cases = [
            (
                "csi",
                json!({"csi": {"driver": "disks.example.com", "volumeHandle": "one"}}),
                "has csi",
            ),
            (
                "nfs",
                json!({"nfs": {"server": "127.0.0.1", "path": "/"}}),
                "has nfs",
            ),
            (
                "block",
                json!({"local": {"path": device}, "volumeMode": "Block"}),
                "has volumeMode: Block",
            ),
            ("device", json!({"local": {"path": device}}), "has a device"),
        ];
        for (name, spec, words) in cases {
            bind(&ns, name, volume(&format!("{}-{name}", ns.name), spec));
            ns.create([using(idle_pod(name), name)]);
            let pod = ns.wait(name, "the refusal", |pod| {
                pod["status"]["reason"] == "Unsupported"
            });
            assert_eq!(pod.phase(), "Pending");
            assert_contains(
                pod["status"]["message"].text(),
                "spec.volumes[0].persistentVolumeClaim",
            );
            assert_contains(pod["status"]["message"].text(), words);
            assert_eq!(
                ns.sandbox
                    .runtime_containers("io.kubernetes.pod.uid", pod.uid()),
                [""; 0]
            );
        }
        ns.delete("csi");
    }

    #[test]
    fn a_volume_is_not_ephemeral_storage() {
        let ns = Namespace::shared();
        bind(&ns, "data", local(&ns, &HostDir::new(&ns), "data"));
        let limited = json!({"resources": {"limits": {"ephemeral-storage": "2Mi"}}});
        let fill = |name, file| {
            pod(
                name,
                &then_idle(&format!("head -c 4000000 /dev/zero >{file}")),
            )
            .main(limited.clone())
        };
        ns.run(using(fill("keeper", "/data/file"), "data"));
        ns.until("keeper", "test `stat -c %s /data/file` = 4000000");
        // This one's eviction shows that the limits have been looked at since.
        ns.create([fill("waster", "/work/file").volume("work", json!({"emptyDir": {}}))]);
        assert_eq!(ns.ended("waster")["status"]["reason"], "Evicted");
        assert!(ns.pod("keeper").is("Ready"));
        let summary = ns
            .sandbox
            .api
            .get(&format!("/api/v1/nodes/{NODE}/proxy/stats/summary"));
        let uid = ns.pod("keeper").uid().to_owned();
        let figures = summary["pods"]
            .as_array()
            .unwrap()
            .iter()
            .find(|pod| pod["podRef"]["uid"] == uid)
            .unwrap();
        assert!(
            figures["ephemeral-storage"]["usedBytes"].as_u64().unwrap() < 1_000_000,
            "{figures}"
        );
    }

    /// The test plays the controller.
    #[test]
    fn a_provisioned_folder_is_made_for_any_user_and_removed_once_nothing_is_in_the_way() {
        let ns = Namespace::shared();
        let (sandbox, host) = (ns.sandbox, HostDir::new(&ns));
        let name = format!(
            "pvc-{}",
            sandbox
                .api
                .get(&format!("/api/v1/namespaces/{}", ns.name))
                .uid()
        );
        let (folder, key) = (
            format!("{FOLDER}/{name}"),
            format!("{RELEASED_PREFIX}{name}"),
        );
        let source = json!({"hostPath": {"path": folder, "type": "DirectoryOrCreate"}});
        let ours = json!({"annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}});
        bind(&ns, "data", volume(&name, source).metadata(ours));
        ns.run(
            using(idle_pod("user"), "data").spec(json!({"securityContext": {"runAsUser": 1000}})),
        );
        ns.exec(
            "user",
            &format!("touch /data/file; ln -s {} /data/link", host.path.display()),
        );
        assert_lines(
            &sandbox.sh(&format!("stat -c %a {FOLDER} {folder}")),
            &["700", "777"],
        );
        let outside = sandbox.folder.join("volumes").join(&name);
        assert!(outside.join("file").exists() && !std::path::Path::new(&folder).exists());
        host.touch("precious");

        let annotate = |key: &str, value: Value| {
            sandbox.api.patch(
                &format!("/api/v1/nodes/{NODE}"),
                &json!({"metadata": {"annotations": {key: value}}}),
            )
        };
        let events = sandbox
            .api
            .history("/api/v1/events?fieldSelector=reason%3DVolumeFailedDelete");
        let complaint = |about: &str, words: &str| {
            events.wait(words, |event| {
                [about, words]
                    .iter()
                    .all(|part| event["message"].text().contains(part))
            })
        };
        let stray = format!("{RELEASED_PREFIX}stray");
        sandbox.sh(&format!("mkdir {FOLDER}/stray {folder}/mounted"));
        annotate(&stray, REQUESTED.into());
        annotate(&key, REQUESTED.into());
        complaint("stray", "its name isn't");
        complaint(&name, "a pod still uses it");
        assert!(outside.join("file").exists());

        sandbox.sh(&format!(
            "mount --bind {} {folder}/mounted",
            host.path.display()
        ));
        annotate(&stray, Value::Null);
        ns.delete("user");
        complaint(&name, "busy");
        sandbox.sh(&format!("umount {folder}/mounted"));
        sandbox.wait_node("the removal", |node| {
            node["metadata"]["annotations"][&key] == REMOVED
        });
        annotate(&key, Value::Null);
        assert!(!outside.exists() && host.path.join("precious").exists());
        sandbox.sh(&format!("rmdir {FOLDER}/stray"));
    }

    #[test]
    fn claims_outlast_a_change_of_agent_and_a_restart_without_the_api() {
        let offline = json!({"plimsoll": {"offlineCache": true}});
        let sandbox = Sandbox::builder().agent(Agent::Kubelet).start();
        let ns = sandbox.namespace();
        let host = HostDir::new(&ns);
        bind(&ns, "data", local(&ns, &host, "data"));
        bind(
            &ns,
            "host",
            volume(&ns.name, json!({"hostPath": {"path": host.path}})),
        );
        let user = |name: &str| {
            let script = format!(
                "echo started >>/part/{name}; until rm /host/{name}; do sleep 0.2; done \
                 2>/dev/null"
            );
            let part = json!({"volumeMounts": [{"name": "data", "mountPath": "/part", "subPath": "part"}]});
            using(using(pod(name, &script).main(part), "data"), "host")
        };
        let before = ns.run(user("kubelets"));

        sandbox.stop("node");
        sandbox.set_node_config(offline);
        sandbox.start_agent(Agent::Ours);
        ns.run(user("ours"));
        assert_eq!(
            ns.pod("kubelets").container_id("main"),
            before.container_id("main")
        );
        // The cache is written in the background.
        let cache = "/var/lib/kubelet/plimsoll/offline";
        sandbox.sh(&format!(
            "until [ `grep -l '\"phase\":\"Running\"' {cache}/pod-*.json | wc -l` -ge 2 ]; do \
             sleep 0.1; done"
        ));

        sandbox.kill("controllers");
        sandbox.kill("apiserver");
        sandbox.kill("node");
        // As a reboot would.
        sandbox.sh(&format!(
            "umount /var/lib/kubelet/pods/{}/volumes/*local-volume/*",
            before.uid()
        ));
        sandbox
            .control("start-part")
            .args(["node", "--no-wait"])
            .run()
            .success();
        for name in ["kubelets", "ours"] {
            host.touch(name);
            assert_eq!(
                host.lines(&format!("data/part/{name}"), 2),
                "started\nstarted\n"
            );
        }

        sandbox.start("apiserver");
        sandbox.stop("node");
        sandbox.set_node_config(json!({}));
        sandbox.start_agent(Agent::Kubelet);
        ns.delete("ours");
        assert_eq!(host.read("data/part/ours"), "started\nstarted\n");
    }
}
