//! Volumes that the agent writes, when they change at a bad moment or can't be written.

use super::support::*;
use crate::harness::*;

/// kubelet has these faults.
mod ours {
    use super::*;

    /// An update must not delete what a subPath is bound to. Before the container's start, that
    /// would fail the start.
    #[test]
    fn an_update_leaves_sub_paths_whole() {
        let ns = Namespace::shared();
        let items = json!([
            {"key": "word", "path": "file"},
            {"key": "word", "path": "folder/file", "mode": 0o400},
        ]);
        let part =
            |path: &str| json!({"name": "whole", "mountPath": format!("/{path}"), "subPath": path});
        let again = part("./file").with(json!({"mountPath": "/again"}));
        let pod = idle_pod("app")
            .main(json!({"volumeMounts": [part("file"), again, part("folder"), part("absent")]}));
        let pod = pod.volume(
            "whole",
            json!({"configMap": {"name": "words", "items": items}}),
        );
        ns.create([
            config_map("words", json!({"word": "old"})),
            pod.spec(json!({"securityContext": {"fsGroup": 7}})),
        ]);
        let uid = ns.ready("app").uid().to_owned();
        ns.patch("configmap/words", json!({"data": {"word": "new"}}));
        ns.until(
            "app",
            "grep -q new /whole/file && test `ls -d /whole/..2* | wc -l` = 1",
        );
        assert_eq!(
            ns.exec("app", "cat /file /folder/file; ls -A /absent"),
            "oldold"
        );
        assert_eq!(ns.exec("app", "stat -c '%g %a' /folder/file"), "7 440");
        assert_eq!(
            ns.exec("app", "stat -c %d /file /again | uniq | wc -l"),
            "1",
            "each mount has a copy of its own"
        );
        assert_eq!(
            ns.exec("app", "grep -c //deleted /proc/self/mountinfo || true"),
            "0"
        );
        ns.delete("app");
        eventually("the mounts to go", || {
            (!ns.sandbox.sh("cat /proc/mounts").contains(&uid)).then_some(())
        });
    }

    #[test]
    fn a_volume_that_cannot_be_made_says_why_and_keeps_no_copies() {
        let ns = Namespace::shared();
        let paths = |paths: &[&str]| {
            let items =
                Vec::from_iter(paths.iter().map(|path| json!({"key": "key", "path": path})));
            json!({"secret": {"secretName": "data", "items": items}})
        };
        let cases = [
            (
                "clash",
                paths(&["a", "z", "z/x"]),
                "both as a file and as a folder",
            ),
            (
                "long",
                paths(&["a", &vec!["z".repeat(255); 16].join("/")]),
                "File name too long",
            ),
            (
                "deep",
                paths(&["a", &("d/".repeat(200_000) + "file")]),
                "is too long",
            ),
        ];
        ns.create([secret("data", json!({"key": "value"}))]);
        ns.create(
            cases
                .iter()
                .map(|(name, source, _)| idle_pod(name).volume("odd", source.clone())),
        );
        for (name, _, words) in cases {
            ns.event(name, "FailedMount", words);
            let files = format!(
                "find /var/lib/kubelet/pods/{} -path '*/odd/*' || true",
                ns.pod(name).uid()
            );
            eventually("no copy to be left", || {
                ns.sandbox.sh(&files).is_empty().then_some(())
            });
            ns.delete(name);
        }
    }
}

#[test]
fn volumes_in_memory_are_never_swapped_where_the_kernel_can_see_to_it() {
    let ns = Namespace::shared();
    let kernel_can = ns
        .sandbox
        .sh("d=$(mktemp -d); mount -t tmpfs -o noswap x $d && umount $d && echo yes; rmdir $d");
    let script =
        "grep -E ' /(secret|memory|part) |serviceaccount ' /proc/mounts | grep -c noswap || true";
    let part =
        json!({"volumeMounts": [{"name": "secret", "mountPath": "/part", "subPath": "key"}]});
    let pod = one_shot("app", script)
        .main(part)
        .volume("memory", json!({"emptyDir": {"medium": "Memory"}}));
    ns.create([secret("data", json!({"key": "value"}))]);
    let count = ns.output_of(pod.volume("secret", json!({"secret": {"secretName": "data"}})));
    assert_eq!(count, if kernel_can == "yes" { "4" } else { "0" });
}
