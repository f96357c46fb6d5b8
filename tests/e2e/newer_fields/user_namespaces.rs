//! Pods with `hostUsers: false`.

use crate::{harness::*, pods::support::*};

pub fn isolated(name: &str) -> Value {
    idle_pod(name).spec(json!({"hostUsers": false}))
}

/// The node's ID of the pod's root, as the kernel shows it for users and groups.
#[track_caller]
pub fn root_of(sandbox: &Sandbox, pod: &Value) -> u32 {
    let pid = sandbox.container_pid(pod.container_id("main"));
    let maps = sandbox.sh(&format!("cat /proc/{pid}/uid_map /proc/{pid}/gid_map"));
    let numbers = Vec::from_iter(maps.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
    let root = numbers[1];
    assert_eq!(numbers, [0, root, 65536, 0, root, 65536]);
    assert!(root >= 65536, "{maps}");
    root
}

/// The file from which kubelet learns the pod's IDs.
pub fn record_of(pod: &Value) -> String {
    format!("/var/lib/kubelet/pods/{}/userns", pod.uid())
}

pub fn each_pod_has_ids_of_its_own_and_its_files_keep_their_owners(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let secret_volume = json!({"secret": {"secretName": "key", "defaultMode": 0o400}});
    let with_files = isolated("files")
        .volume("work", json!({"emptyDir": {}}))
        .volume("key", secret_volume);
    ns.create([
        secret("key", json!({"key": "open"})),
        with_files,
        isolated("other"),
    ]);
    let pods = ["files", "other"].map(|name| ns.ready(name));
    let root = root_of(sandbox, &pods[0]);
    assert_ne!(root, root_of(sandbox, &pods[1]));

    let script = "touch /work/made; stat -c %u:%g /work/made /etc/hosts; cat /key/key";
    assert_lines(&ns.exec("files", script), &["0:0", "0:0", "open"]);
    let record = record_of(&pods[0]);
    let made = record.replace("userns", "volumes/kubernetes.io~empty-dir/work/made");
    assert_eq!(sandbox.sh(&format!("stat -c %u:%g {made}")), "0:0");
    let mappings = json!([{"hostId": root, "containerId": 0, "length": 65536}]);
    assert_eq!(
        sandbox
            .sh(&format!("cat {record}"))
            .parse::<Value>()
            .unwrap(),
        json!({"uidMappings": mappings, "gidMappings": mappings})
    );
    let node = sandbox.node();
    let mut handlers = node["status"]["runtimeHandlers"].items().iter();
    let runc = handlers.find(|handler| handler["name"] == "runc").unwrap();
    assert_eq!(runc["features"]["userNamespaces"], true);
}
