//! Taking over containers that another program made, and handing them back.

use std::path::Path;

use plimsoll_cri::v1;

use crate::faults::baseline::{Baseline, catch_up};
use crate::faults::notes::{Notes, probe};
use crate::faults::runtime;
use crate::harness::*;

/// A FlexVolume driver that leaves the volume an empty folder.
const IDLE_DRIVER: &str = r#"#!/bin/sh
case $1 in
init | mount | unmount) echo '{"status": "Success", "capabilities": {"attach": false}}' ;;
*) echo '{"status": "Not supported"}'; exit 1 ;;
esac
"#;

/// A pod with some of everything that an agent keeps state for. Its readiness probe writes to the
/// note `NAME`.
fn busy_pod(notes: &Notes, name: &str) -> Value {
    let sidecar = container("sidecar", IDLE).with(json!({"restartPolicy": "Always"}));
    let pod = idle_pod(name)
        .spec(json!({"initContainers": [container("init", "echo kept >/memory/file"), sidecar]}))
        .main(json!({
            "readinessProbe": probe(&format!("echo >>/notes/{name}")),
            "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "500m", "memory": "64Mi"}},
        }))
        .volume("memory", json!({"emptyDir": {"medium": "Memory"}}))
        .volume("settings", json!({"configMap": {"name": "settings"}}));
    notes.attach(pod)
}

#[test]
fn kubelets_pods_are_taken_over_and_handed_back_without_a_restart() {
    with_exclusive_sandbox(|sandbox, ns| {
        let notes = Notes::new(ns);
        sandbox.switch_agent(Agent::Kubelet);
        let probed = json!({"readinessProbe": probe("echo >>/notes/static")});
        let (_, mirror) =
            sandbox.static_pod(&ns.name, notes.attach(idle_pod("static").main(probed)));
        let settings = object("ConfigMap", "settings").with(json!({"data": {"key": "first"}}));
        ns.create([settings, busy_pod(&notes, "kubelets")]);
        ns.ready("kubelets");
        ns.ready(&mirror);
        let taken = Baseline::record(ns, &["kubelets", &mirror]);

        sandbox.switch_agent(Agent::Ours);
        for note in ["kubelets", "static"] {
            notes.wait_more(note, 2);
        }
        taken.assert_unchanged();
        sandbox.api.patch(
            &ns.path("configmaps/settings"),
            &json!({"data": {"key": "second"}}),
        );
        ns.until("kubelets", "grep second /settings/key");
        ns.run(busy_pod(&notes, "ours"));
        let made = Baseline::record(ns, &["ours"]);

        sandbox.switch_agent(Agent::Kubelet);
        for note in ["kubelets", "static", "ours"] {
            notes.wait_more(note, 2);
        }
        taken.assert_same_containers();
        made.assert_same_containers();
        for name in ["kubelets", "ours"] {
            assert_eq!(
                ns.exec(name, "cat /memory/file /settings/key"),
                "kept\nsecond"
            );
        }
        sandbox.switch_agent(Agent::Ours);
    });
}

#[test]
fn a_takeover_is_refused_and_changes_nothing_while_a_pod_uses_what_we_lack() {
    with_exclusive_sandbox(|sandbox, ns| {
        // We lack FlexVolume, which kubelet can mount with nothing but a script.
        let drivers = Notes::new(ns);
        std::fs::create_dir(drivers.0.join("example~idle")).unwrap();
        drivers.write("example~idle/idle", IDLE_DRIVER);
        sandbox.sh(&format!(
            "chmod +x {}/example~idle/idle",
            drivers.0.display()
        ));
        sandbox.set_node_config(json!({"volumePluginDir": drivers.0}));
        sandbox.switch_agent(Agent::Kubelet);
        let size = json!({"storage": "1Mi"});
        let here = json!({
            "matchExpressions": [{
                "key": "kubernetes.io/hostname",
                "operator": "In",
                "values": [NODE],
            }],
        });
        let volume = object("PersistentVolume", &ns.name).spec(json!({
            "capacity": size,
            "accessModes": ["ReadWriteOnce"],
            "flexVolume": {"driver": "example/idle"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }));
        let claim = json!({
            "volumeName": ns.name, "storageClassName": "",
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": size},
        });
        let database = idle_pod("database").volume(
            "data",
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        );
        // If these were created together, they would have to wait for the controllers' retries.
        ns.create([volume, idle_pod("plain")]);
        sandbox.api.wait(
            "/api/v1/persistentvolumes",
            &ns.name,
            "the volume",
            |volume| volume.phase() == "Available",
        );
        ns.create([object("PersistentVolumeClaim", "data").spec(claim)]);
        sandbox.api.wait(
            &ns.path("persistentvolumeclaims"),
            "data",
            "the binding",
            |claim| claim.phase() == "Bound",
        );
        ns.create([database]);
        ns.ready("database");
        ns.ready("plain");
        sandbox.stop("node");
        let everything = || {
            let files = "find /var/lib/kubelet -printf '%p %s %T@\\n' | sort; find /sys/fs/cgroup \
                         -type d | sort";
            let statuses = [ns.pod("database"), ns.pod("plain"), sandbox.node()]
                .map(|each| each["status"].to_string());
            let host = sandbox.sh(&format!(
                "{files}; cat /proc/mounts; ctr -n k8s.io tasks list | sort"
            ));
            host.lines()
                .map(str::to_owned)
                .chain(statuses)
                .collect::<std::collections::BTreeSet<_>>()
        };
        let before = everything();

        // The agent is started by hand, since the sandbox would restart it after each refusal.
        let mut agent = sandbox.command("plimsoll");
        agent
            .args(["node", "--node-ip", NODE_IP])
            .arg("--config")
            .arg(sandbox.folder.join("config/node.yaml"));
        let refusal = agent
            .arg("--kubeconfig")
            .arg(sandbox.folder.join("config/node.kubeconfig"))
            .run()
            .failure();
        assert!(
            refusal.contains(&format!("{}/database", ns.name)),
            "{refusal}"
        );
        assert!(refusal.contains("example/idle volume"), "{refusal}");
        let changes: Vec<_> = before
            .symmetric_difference(&everything())
            .cloned()
            .collect();
        assert!(changes.is_empty(), "the refusal changed {changes:#?}");

        sandbox.start_agent(Agent::Kubelet);
        ns.delete("database");
        ns.ready("plain");
        let baseline = Baseline::record(ns, &["plain"]);
        sandbox.set_node_config(json!({}));
        sandbox.switch_agent(Agent::Ours);
        baseline.assert_unchanged();
    });
}

/// kubernetes/kubernetes#129385: an upgrade changed how kubelet hashed a container's spec, and
/// every container was restarted.
#[test]
fn a_container_that_another_build_annotated_is_adopted() {
    with_exclusive_sandbox(|sandbox, ns| {
        let pod = ns.run(idle_pod("upgraded"));
        sandbox.stop("node");
        let id = remake_with_foreign_annotations(sandbox, &pod);
        let ids = runtime::ids_of(sandbox, &pod);

        sandbox.start("node");

        ns.wait("upgraded", "the other build's container", |pod| {
            pod.container_id("main") == id
        });
        catch_up(ns);
        let pod = ns.pod("upgraded");
        assert_eq!(
            (
                pod.container_id("main"),
                pod.restarts("main"),
                pod.is("Ready")
            ),
            (&*id, 0, true)
        );
        assert_eq!(runtime::ids_of(sandbox, &pod), ids);
    });
}

/// Replaces the pod's container by a copy with other annotations, since those can't be changed in
/// place. Returns the copy's ID.
fn remake_with_foreign_annotations(sandbox: &Sandbox, pod: &Value) -> String {
    let id = pod.container_id("main");
    let cgroup = sandbox.runtime_info(id)["Spec"]["linux"]["cgroupsPath"]
        .text()
        .rsplit_once('/')
        .unwrap()
        .0
        .to_owned();
    let client = runtime::connect(sandbox);
    let twin = block_on(async {
        let containers = client.list_containers().await?;
        let listed = containers
            .into_iter()
            .find(|container| container.id == id)
            .unwrap();
        let status = client.container_status(id).await?.unwrap();
        client.remove_container(id).await?;

        let mut annotations = status.annotations;
        annotations.insert("io.kubernetes.container.hash".into(), "0ddba11".into());
        annotations.insert("plimsoll.io/from-the-future".into(), "yes".into());
        let resources = status.resources.and_then(|resources| resources.linux);
        let config = v1::ContainerConfig {
            metadata: listed.metadata,
            image: listed.image,
            labels: listed.labels,
            annotations,
            command: ["sh", "-c", IDLE].map(String::from).into(),
            mounts: status.mounts,
            log_path: "main/0.log".into(),
            linux: Some(v1::LinuxContainerConfig {
                resources,
                ..Default::default()
            }),
            ..Default::default()
        };
        let name = pod.name().into();
        let uid = pod.uid().into();
        let namespace = pod["metadata"]["namespace"].text().into();
        let sandbox_config = v1::PodSandboxConfig {
            metadata: Some(v1::PodSandboxMetadata {
                name,
                uid,
                namespace,
                attempt: 0,
            }),
            log_directory: Path::new(&status.log_path)
                .ancestors()
                .nth(2)
                .unwrap()
                .display()
                .to_string(),
            linux: Some(v1::LinuxPodSandboxConfig {
                cgroup_parent: cgroup,
                ..Default::default()
            }),
            ..Default::default()
        };
        let request = v1::CreateContainerRequest {
            pod_sandbox_id: listed.pod_sandbox_id,
            config: Some(config),
            sandbox_config: Some(sandbox_config),
        };
        let twin = client.create_container(request).await?;
        client.start_container(&twin).await.map(|()| twin)
    });
    twin.unwrap()
}
