//! The data of provisioned volumes: a lost folder must not come back empty, and a wanted one must
//! not be removed.

mod ours {
    use plimsoll_model::local_volumes::{
        CREATED, CREATED_PREFIX, FOLDER, PROVISIONER, RELEASED_PREFIX, REQUESTED,
    };

    use crate::harness::*;

    const VOLUMES: &str = "/api/v1/persistentvolumes";

    fn claim(name: &str) -> Value {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Mi"}},
        });
        object("PersistentVolumeClaim", name).spec(spec)
    }

    fn using(pod: Value, claim: &str) -> Value {
        pod.volume(
            "data",
            json!({"persistentVolumeClaim": {"claimName": claim}}),
        )
    }

    /// Creates a bound volume as version 0.1 stored it, with no record of its folder, and returns
    /// its name.
    fn of_earlier_version(ns: &Namespace, name: &str) -> String {
        let api = &ns.sandbox.api;
        let claims = ns.path("persistentvolumeclaims");
        let uid = api.post(&claims, &claim(name)).uid().to_owned();
        let volume = format!("pvc-{uid}");
        let annotations = json!({
            "pv.kubernetes.io/provisioned-by": PROVISIONER,
            "pv.kubernetes.io/bound-by-controller": "yes",
            "plimsoll.io/node": NODE,
        });
        let term = json!({
            "matchExpressions": [{
                "key": "kubernetes.io/hostname",
                "operator": "In",
                "values": [NODE],
            }],
        });
        let spec = json!({
            "capacity": {"storage": "1Mi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": ns.name,
                "name": name,
                "uid": uid,
            },
            "persistentVolumeReclaimPolicy": "Delete",
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "hostPath": {"path": format!("{FOLDER}/{volume}"), "type": "DirectoryOrCreate"},
        });
        let metadata =
            json!({"annotations": annotations, "finalizers": ["plimsoll.io/local-volume"]});
        api.post(
            VOLUMES,
            &object("PersistentVolume", &volume)
                .metadata(metadata)
                .spec(spec),
        );
        api.wait(&claims, name, "the binding", |claim| {
            claim.phase() == "Bound"
        });
        volume
    }

    fn volume_of(ns: &Namespace, claim: &str) -> String {
        let claim = ns
            .sandbox
            .api
            .get(&ns.path(&format!("persistentvolumeclaims/{claim}")));
        claim["spec"]["volumeName"].text().to_owned()
    }

    fn recorded(sandbox: &Sandbox, volume: &str) {
        sandbox.api.wait(VOLUMES, volume, "the record", |it| {
            it["metadata"]["annotations"][CREATED] == "true"
        });
    }

    #[test]
    fn a_lost_folder_holds_its_pods_back_until_it_is_put_back() {
        let sandbox = Sandbox::builder().start();
        let ns = sandbox.namespace();
        let [old, idle, _] = ["old", "idle", "unused"].map(|name| of_earlier_version(&ns, name));
        ns.create([claim("new"), using(idle_pod("running"), "new")]);
        ns.ready("running");
        let new = volume_of(&ns, "new");
        recorded(&sandbox, &new);

        // The upgrade finds two folders with data, and a volume that has none yet.
        sandbox.stop("node");
        sandbox.sh(&format!(
            "cd {FOLDER}; mkdir -m 777 {old} {idle}; echo kept >{old}/file"
        ));
        sandbox.start("node");
        ns.create([
            using(one_shot("reader", "cat /data/file"), "old"),
            using(one_shot("first", "touch /data/file"), "unused"),
        ]);
        assert_eq!([ns.output("reader"), ns.output("first")], ["kept", ""]);
        for volume in [&old, &idle] {
            recorded(&sandbox, volume);
        }
        sandbox.wait_node("the reports to go", |node| {
            !node["metadata"]["annotations"]
                .to_string()
                .contains(CREATED_PREFIX)
        });

        // The agent has set this pod's volume up already, and the runtime would make the folder for
        // a restart.
        sandbox.sh(&format!("mv {FOLDER}/{new} /run/moved"));
        ns.try_exec("running", "kill 1");
        ns.event("running", "Failed", &format!("{new} has been lost"));

        // With the controllers away, only the Node has the record of this one.
        let late = of_earlier_version(&ns, "late");
        sandbox.stop("controllers");
        ns.output_of(using(one_shot("writer", "touch /data/file"), "late"));

        sandbox.stop("node");
        sandbox.sh(&format!(
            "find {FOLDER} -mindepth 1 -delete; rm -r /var/lib/kubelet/plimsoll"
        ));
        sandbox.start("node");
        let lost = [
            ("old", &old),
            ("idle", &idle),
            ("late", &late),
            ("new", &new),
        ];
        ns.create(lost.map(|(name, _)| using(one_shot(name, "ls -A /data"), name)));
        for (name, volume) in lost {
            ns.event(
                name,
                "FailedMount",
                &format!("install -d -m 0777 {FOLDER}/{volume}"),
            );
            assert_eq!(ns.pod(name).phase(), "Pending");
        }
        assert_eq!(sandbox.sh(&format!("ls -A {FOLDER}")), "");

        // These are the two remedies that the manual gives.
        sandbox.sh(&format!(
            "touch /run/moved/row; mv /run/moved {FOLDER}/{new}; install -d -m 0777 {FOLDER}/{old}"
        ));
        assert_eq!([ns.output("new"), ns.output("old")], ["row", ""]);
        ns.ready("running");
    }

    #[test]
    fn a_folder_that_was_lost_before_the_upgrade_is_told_from_one_that_was_never_made() {
        let sandbox = Sandbox::builder().start();
        let ns = sandbox.namespace();
        let api = &sandbox.api;
        let user = |name| using(idle_pod(name), name);
        let is_placed = |pod: &Value| pod["spec"]["nodeName"] == NODE;
        ns.create(
            ["same", "replaced"]
                .into_iter()
                .flat_map(|name| [claim(name), user(name)]),
        );
        for name in ["same", "replaced"] {
            ns.ready(name);
            recorded(&sandbox, &volume_of(&ns, name));
        }
        let uid = ns.pod("same").uid().to_owned();
        ns.delete("replaced");
        sandbox.stop("node");
        ns.create([claim("waiting"), user("waiting")]);
        ns.wait("waiting", "a node", is_placed);

        // The node is installed anew, and the volumes are as version 0.1 left them.
        for name in ["same", "replaced", "waiting"] {
            let unrecorded = json!({"metadata": {"annotations": {CREATED: null}}});
            api.patch(&format!("{VOLUMES}/{}", volume_of(&ns, name)), &unrecorded);
        }
        let id = ns.pod("same").container_id("main").to_owned();
        sandbox.sh(&format!("ctr -n k8s.io tasks kill -s KILL {id}"));
        sandbox.sh(&format!(
            "find {FOLDER} -mindepth 1 -delete; rm -r /var/lib/kubelet/pods/{uid}/plimsoll-claims"
        ));
        // Times of creation are in whole seconds.
        let made = api.get(&format!("{VOLUMES}/{}", volume_of(&ns, "replaced")));
        let made: jiff::Timestamp = made["metadata"]["creationTimestamp"]
            .text()
            .parse()
            .unwrap();
        eventually("a later second", || {
            (jiff::Timestamp::now().as_second() > made.as_second()).then_some(())
        });
        ns.create([user("replaced")]);
        sandbox.start("node");

        ns.ready("waiting");
        for name in ["same", "replaced"] {
            ns.event(name, "FailedMount", "has been lost");
        }
        assert_eq!(
            sandbox.sh(&format!("ls -A {FOLDER}")),
            volume_of(&ns, "waiting")
        );
    }

    #[test]
    fn a_removal_is_called_off_if_the_volume_is_saved_while_its_node_is_away() {
        let sandbox = Sandbox::builder().start();
        let ns = sandbox.namespace();
        let api = &sandbox.api;
        let names = ["retained", "remade"];
        let volumes = names.map(|name| {
            ns.create([claim(name)]);
            ns.output_of(using(one_shot(name, "echo kept >/data/file"), name));
            ns.delete(name);
            api.get(&format!("{VOLUMES}/{}", volume_of(&ns, name)))
        });
        let requests = |expected: Value| {
            let request = |node: &Value, volume: &Value| {
                node["metadata"]["annotations"][format!("{RELEASED_PREFIX}{}", volume.name())]
                    .clone()
            };
            sandbox.wait_node("the requests", |node| {
                volumes
                    .iter()
                    .all(|volume| request(node, volume) == expected)
            });
        };
        sandbox.stop("node");
        ns.kubectl(&["delete", "pvc", "--all"]);
        requests(REQUESTED.into());

        let [retained, remade] = volumes
            .each_ref()
            .map(|volume| format!("{VOLUMES}/{}", volume.name()));
        api.patch(
            &retained,
            &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
        );
        api.patch(&remade, &json!({"metadata": {"finalizers": null}}));
        eventually("the volume to go", || {
            api.find(&remade).is_none().then_some(())
        });
        let metadata = json!({"uid": null, "resourceVersion": null, "finalizers": null});
        api.post(
            VOLUMES,
            &volumes[1]
                .clone()
                .metadata(metadata)
                .spec(json!({"claimRef": null})),
        );
        requests(Value::Null);

        sandbox.start("node");
        ns.create([claim("again").spec(json!({"volumeName": volumes[1].name()}))]);
        assert_eq!(
            ns.output_of(using(one_shot("reader", "cat /data/file"), "again")),
            "kept"
        );
        assert_eq!(
            sandbox.sh(&format!("cat {FOLDER}/{}/file", volumes[0].name())),
            "kept"
        );
    }
}
