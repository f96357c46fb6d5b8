//! Keeping volumes current, and clearing them up.

use crate::faults::notes::{Notes, probe};
use crate::faults::{SOON, runtime};
use crate::harness::*;

/// kubernetes/kubernetes#30189: an edit took over a minute to reach the pod.
#[test]
fn an_edited_config_map_changes_at_once_and_as_a_whole() {
    let ns = Namespace::shared();
    let notes = Notes::new(&ns);
    // The pod reads the two files in turn, and notes each change. If they weren't swapped together,
    // the number would go backwards. A read that loses the race with the removal of the old folder
    // is tried once more.
    let reader = r#"trap 'exit 0' TERM
        while usleep 1000; do for file in /settings/a /settings/b; do
        read -r now <$file || read -r now <$file || now=missing
        [ "$now" = "$last" ] || echo "$now" >>/notes/seen; last=$now
    done; done"#;
    let data =
        |version: u32| json!({"data": {"a": format!("{version}\n"), "b": format!("{version}\n")}});
    let pod = pod("reader", reader).volume("settings", json!({"configMap": {"name": "settings"}}));
    ns.create([
        object("ConfigMap", "settings").with(data(0)),
        notes.attach(pod),
    ]);
    notes.wait("seen", 1);

    for version in 1..=9 {
        ns.sandbox
            .api
            .patch(&ns.path("configmaps/settings"), &data(version));
        eventually_within(SOON, "the edit", || {
            notes
                .lines("seen")
                .contains(&version.to_string())
                .then_some(())
        });
    }
    assert_eq!(notes.lines("seen").concat(), "0123456789");
}

/// A node may watch ConfigMaps only by name, and the API server allows 100 watches on a connection.
#[test]
fn three_hundred_config_maps_all_stay_current() {
    let ns = Namespace::shared();
    let names: Vec<_> = (0..300).map(|index| format!("settings-{index}")).collect();
    for name in &names {
        ns.sandbox.api.post(
            &ns.path("configmaps"),
            &object("ConfigMap", name).with(json!({"data": {name: "old\n"}})),
        );
    }
    let readers = ["first", "second", "third"];
    ns.create(
        readers
            .iter()
            .zip(names.chunks(100))
            .map(|(reader, names)| {
                let sources: Value = names
                    .iter()
                    .map(|name| json!({"configMap": {"name": name}}))
                    .collect();
                idle_pod(reader).volume("all", json!({"projected": {"sources": sources}}))
            }),
    );
    for reader in readers {
        ns.ready(reader);
        assert_eq!(ns.exec(reader, "cat /all/* | grep -c old"), "100");
    }

    for name in &names {
        ns.sandbox.api.patch(
            &ns.path(&format!("configmaps/{name}")),
            &json!({"data": {name: "new\n"}}),
        );
    }
    for reader in readers {
        let current =
            || (ns.exec(reader, "cat /all/* | grep -c new || true") == "100").then_some(());
        eventually_within(SOON, &format!("the 100 edits in {reader}"), current);
    }
}

/// kubernetes/kubernetes#60987: the volumes of a pod that was deleted behind the agent's back
/// stayed mounted, or were emptied through a mount.
#[test]
fn a_pod_deleted_while_the_agent_was_away_is_cleared_up_without_crossing_a_mount() {
    with_exclusive_sandbox(|sandbox, ns| {
        let host = sandbox.folder.join(&ns.name);
        std::fs::create_dir_all(host.join("part")).unwrap();
        std::fs::write(host.join("part/precious"), "kept").unwrap();
        let mounts = [("host", "part"), ("disk", "nested")].map(
            |(name, path)| json!({"name": name, "subPath": path, "mountPath": format!("/{path}")}),
        );
        let pod = pod(
            "doomed",
            &format!(
                "ln -s {} /disk/link; touch /memory/file; {IDLE}",
                host.display()
            ),
        )
        .main(json!({"volumeMounts": mounts, "readinessProbe": probe("test -e /memory/file")}))
        .volume("disk", json!({"emptyDir": {}}))
        .volume("memory", json!({"emptyDir": {"medium": "Memory"}}))
        .volume("host", json!({"hostPath": {"path": host}}));
        let pod = ns.run(pod);
        let folder = sandbox.folder.join("kubelet/pods").join(pod.uid());
        let mounted = || sandbox.sh("cat /proc/mounts").contains(pod.uid());
        assert!(folder.exists() && mounted());

        sandbox.stop("node");
        ns.kubectl(&["delete", "pod", "doomed", "--force", "--grace-period=0"]);
        sandbox.start("node");

        eventually("the pod's folder to go", || {
            (!folder.exists()).then_some(())
        });
        assert!(!mounted());
        assert_eq!(runtime::tasks(sandbox), []);
        assert_eq!(
            std::fs::read_to_string(host.join("part/precious")).unwrap(),
            "kept"
        );
    });
}
