//! emptyDir and hostPath volumes.

use super::support::*;
use crate::harness::*;

#[test]
fn an_empty_dir_is_shared_and_can_be_in_memory() {
    let ns = Namespace::shared();
    let script = "cat /disk/note /memory/note; stat -c %a /disk /memory; stat -fc %T /memory
                  df -k /memory | awk 'END {print $2}'";
    let pod = pod("app", IDLE)
        .spec(json!({
            "initContainers": [container("init", "echo kept | tee /disk/note >/memory/note")],
        }))
        .volume("disk", json!({"emptyDir": {}}))
        .volume(
            "memory",
            json!({"emptyDir": {"medium": "Memory", "sizeLimit": "2Mi"}}),
        );
    let pod = ns.run(pod);
    assert_lines(
        &ns.exec("app", script),
        &["kept", "kept", "777", "1777", "tmpfs", "2048"],
    );
    let note = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir/disk/note",
        pod.uid()
    );
    assert_eq!(ns.sandbox.sh(&format!("cat {note}")), "kept");
}

#[test]
fn a_host_path_is_made_on_request_and_can_be_read_only() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    let script = "echo one >/folder/new; echo two >/file; touch /frozen/new 2>&1 || true";
    let pod = one_shot("app", script)
        .main(
            json!({"volumeMounts": [{"name": "folder", "mountPath": "/frozen", "readOnly": true}]}),
        )
        .volume(
            "folder",
            json!({"hostPath": {"path": host.path.join("a/b"), "type": "DirectoryOrCreate"}}),
        )
        .volume(
            "file",
            json!({"hostPath": {"path": host.path.join("file"), "type": "FileOrCreate"}}),
        )
        .volume(
            "device",
            json!({"hostPath": {"path": "/dev/null", "type": "CharDevice"}}),
        );
    assert_contains(&ns.output_of(pod), "Read-only file system");
    ns.delete("app");
    assert_eq!(host.read("a/b/new") + &host.read("file"), "one\ntwo\n");
}

#[test]
fn a_host_path_of_the_wrong_type_is_waited_for() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    host.touch("thing");
    let source = json!({"hostPath": {"path": host.path.join("thing"), "type": "Directory"}});
    ns.create([idle_pod("app").volume("thing", source)]);
    ns.event("app", "FailedMount", "thing is not a directory");
    assert_eq!(
        ns.wait("app", "a status", |pod| pod.waiting("main")
            == "ContainerCreating")
            .phase(),
        "Pending"
    );
    host.remove("thing");
    std::fs::create_dir(host.path.join("thing")).unwrap();
    ns.ready("app");
}
