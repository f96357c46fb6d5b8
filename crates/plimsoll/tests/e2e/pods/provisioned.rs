//! A provisioned volume whose folder is lost must not come back empty.

mod ours {
    use plimsoll_model::local_volumes::{CREATED, CREATED_PREFIX, FOLDER, PROVISIONER};

    use crate::harness::*;

    const VOLUMES: &str = "/api/v1/persistentvolumes";

    fn claim(name: &str) -> Value {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        object("PersistentVolumeClaim", name).spec(spec)
    }

    fn using(pod: Value, claim: &str) -> Value {
        pod.volume("data", json!({"persistentVolumeClaim": {"claimName": claim}}))
    }

    /// A bound volume as version 0.1 stored it, with no record of its folder. Returns its name.
    fn of_earlier_version(ns: &Namespace, name: &str) -> String {
        let (api, claims) = (&ns.sandbox.api, ns.path("persistentvolumeclaims"));
        let uid = api.post(&claims, &claim(name)).uid().to_owned();
        let volume = format!("pvc-{uid}");
        let annotations = json!({
            "pv.kubernetes.io/provisioned-by": PROVISIONER, "pv.kubernetes.io/bound-by-controller": "yes",
            "plimsoll.io/node": NODE,
        });
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]});
        let spec = json!({
            "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local",
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": ns.name, "name": name, "uid": uid},
            "persistentVolumeReclaimPolicy": "Delete", "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "hostPath": {"path": format!("{FOLDER}/{volume}"), "type": "DirectoryOrCreate"},
        });
        let metadata = json!({"annotations": annotations, "finalizers": ["plimsoll.io/local-volume"]});
        api.post(VOLUMES, &object("PersistentVolume", &volume).metadata(metadata).spec(spec));
        api.wait(&claims, name, "the binding", |claim| claim.phase() == "Bound");
        volume
    }

    fn recorded(sandbox: &Sandbox, volume: &str) {
        sandbox.api.wait(VOLUMES, volume, "the record", |it| it["metadata"]["annotations"][CREATED] == "true");
    }

    #[test]
    fn a_lost_folder_holds_its_pods_back_until_it_is_put_back() {
        let sandbox = Sandbox::builder().start();
        let ns = sandbox.namespace();
        let volume_of = |claim: &str| {
            let claim = sandbox.api.get(&ns.path(&format!("persistentvolumeclaims/{claim}")));
            claim["spec"]["volumeName"].text().to_owned()
        };
        let [old, idle, _] = ["old", "idle", "unused"].map(|name| of_earlier_version(&ns, name));
        ns.create([claim("new"), using(idle_pod("running"), "new")]);
        ns.ready("running");
        let new = volume_of("new");
        recorded(&sandbox, &new);

        // The upgrade finds two folders with data, and a volume that has none yet.
        sandbox.stop("node");
        sandbox.sh(&format!("cd {FOLDER}; mkdir -m 777 {old} {idle}; echo kept >{old}/file"));
        sandbox.start("node");
        ns.create([
            using(one_shot("reader", "cat /data/file"), "old"),
            using(one_shot("first", "touch /data/file"), "unused"),
        ]);
        assert_eq!([ns.output("reader"), ns.output("first")], ["kept", ""]);
        [&old, &idle].into_iter().for_each(|volume| recorded(&sandbox, volume));
        sandbox.wait_node("the reports to go", |node| {
            !node["metadata"]["annotations"].to_string().contains(CREATED_PREFIX)
        });

        // The agent has set this pod's volume up already, and the runtime would make the folder for a restart.
        sandbox.sh(&format!("mv {FOLDER}/{new} /run/moved"));
        ns.try_exec("running", "kill 1");
        ns.event("running", "Failed", &format!("{new} has been lost"));

        // With the controllers away, only the Node has the record of this one.
        let late = of_earlier_version(&ns, "late");
        sandbox.stop("controllers");
        ns.output_of(using(one_shot("writer", "touch /data/file"), "late"));

        sandbox.stop("node");
        sandbox.sh(&format!("find {FOLDER} -mindepth 1 -delete; rm -r /var/lib/kubelet/plimsoll"));
        sandbox.start("node");
        let lost = [("old", &old), ("idle", &idle), ("late", &late), ("new", &new)];
        ns.create(lost.map(|(name, _)| using(one_shot(name, "ls -A /data"), name)));
        for (name, volume) in lost {
            ns.event(name, "FailedMount", &format!("install -d -m 0777 {FOLDER}/{volume}"));
            assert_eq!(ns.pod(name).phase(), "Pending");
        }
        assert_eq!(sandbox.sh(&format!("ls -A {FOLDER}")), "");

        // The manual's two ways to go on.
        sandbox.sh(&format!("touch /run/moved/row; mv /run/moved {FOLDER}/{new}; install -d -m 0777 {FOLDER}/{old}"));
        assert_eq!([ns.output("new"), ns.output("old")], ["row", ""]);
        ns.ready("running");
    }
}
