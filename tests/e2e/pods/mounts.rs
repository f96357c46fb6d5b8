//! subPath and mount propagation.

use super::support::*;
use crate::harness::*;

fn sub_path(volume: &str, sub_path: &str, at: &str) -> Value {
    json!({"name": volume, "subPath": sub_path, "mountPath": at})
}

#[test]
fn a_sub_path_mounts_part_of_a_volume() {
    let ns = Namespace::shared();
    let mounts = json!([
        sub_path("settings", "colour", "/etc/colour"),
        sub_path("work", "made/on/demand", "/made"),
        sub_path("work", "link", "/linked"),
        sub_path("work", "real", "/frozen").with(json!({"readOnly": true})),
        {"name": "work", "subPathExpr": "by-pod/$(POD)", "mountPath": "/expanded"},
    ]);
    let script = "cat /etc/colour; echo; cat /linked/note; echo a >/made/a; echo b >/expanded/b
                  cat /work/made/on/demand/a /work/by-pod/app/b; touch /frozen/new 2>/dev/null || \
                  echo refused";
    let env = json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    let init = container(
        "init",
        "mkdir /work/real; echo inside >/work/real/note; ln -s real /work/link",
    );
    let pod = one_shot("app", script)
        .main(json!({"volumeMounts": mounts, "env": env}))
        .spec(json!({"initContainers": [init], "securityContext": {"runAsUser": 1000}}))
        .volume("work", json!({"emptyDir": {}}))
        .volume("settings", json!({"configMap": {"name": "settings"}}));
    ns.create([config_map("settings", json!({"colour": "red"})), pod]);
    assert_lines(&ns.output("app"), &["red", "inside", "a", "b", "refused"]);
}

#[test]
fn a_sub_path_cannot_leave_its_volume() {
    let ns = Namespace::shared();
    let outside = HostDir::new(&ns);
    let target = outside.path.display();
    let linked = |name, link: &str, path| {
        idle_pod(name)
            .main(json!({"volumeMounts": [sub_path("work", path, "/escaped")]}))
            .spec(
                json!({"initContainers": [container("init", &format!("ln -s {link} /work/link"))]}),
            )
            .volume("work", json!({"emptyDir": {}}))
    };
    let mount = json!({"name": "work", "subPathExpr": "$(UP)", "mountPath": "/escaped"});
    let expanded = json!({"volumeMounts": [mount], "env": [{"name": "UP", "value": "../.."}]});
    let pods = [
        linked("absolute", &target.to_string(), "link"),
        linked("relative", "..", "link"),
        linked("below", &target.to_string(), "link/made"),
        idle_pod("expanded")
            .main(expanded)
            .volume("work", json!({"emptyDir": {}})),
    ];
    ns.create(pods.clone());
    for pod in &pods {
        let pod = ns.wait(pod.name(), "the refusal", |pod| {
            pod.waiting("main") == "CreateContainerConfigError"
        });
        assert_contains(
            &pod.container("main")["state"]["waiting"]["message"]
                .text()
                .to_lowercase(),
            "subpath",
        );
    }
    assert_eq!(std::fs::read_dir(&outside.path).unwrap().count(), 0);
}

#[test]
fn a_sub_path_swapped_for_a_link_does_not_escape_on_restart() {
    let ns = Namespace::shared();
    let outside = HostDir::new(&ns);
    let swap = format!(
        "mv /work/part /work/moved; ln -s {} /work/part; exit 1",
        outside.path.display()
    );
    let script = format!("touch /part/was-here; [ -L /work/part ] || {{ {swap}; }}; {IDLE}");
    let mounts = json!({"volumeMounts": [sub_path("work", "part", "/part")]});
    ns.create([pod("app", &script)
        .main(mounts)
        .volume("work", json!({"emptyDir": {}}))]);
    let pod = ns.wait("app", "the refusal", |pod| {
        pod.waiting("main") == "CreateContainerConfigError"
    });
    assert_eq!(
        pod.container("main")["lastState"]["terminated"]["exitCode"],
        1
    );
    assert!(!outside.path.join("was-here").exists());
}

#[test]
fn mounts_propagate_as_asked() {
    let ns = Namespace::shared();
    let folder = format!("/run/{}", ns.name);
    ns.sandbox
        .sh(&format!("mkdir -p {folder}/node {folder}/both {folder}/in"));
    let modes = [
        ("both", "Bidirectional"),
        ("in", "HostToContainer"),
        ("none", "None"),
    ];
    let containers = modes.map(|(name, mode)| {
        let mount = json!({"name": "shared", "mountPath": "/shared", "mountPropagation": mode});
        container(name, IDLE)
            .with(json!({"volumeMounts": [mount], "securityContext": {"privileged": true}}))
    });
    let volume = json!({"name": "shared", "hostPath": {"path": folder}});
    ns.run(idle_pod("app").spec(json!({"containers": containers, "volumes": [volume]})));

    let mount = |path: &str| format!("mount -t tmpfs none {path}; touch {path}/mark");
    let seen = |path: &str| format!("cd {path}; echo $(ls -d */mark 2>/dev/null)");
    ns.sandbox.sh(&mount(&format!("{folder}/node")));
    ns.exec("app/both", &mount("/shared/both"));
    ns.exec("app/in", &mount("/shared/in"));
    assert_eq!(ns.sandbox.sh(&seen(&folder)), "both/mark node/mark");
    assert_eq!(ns.exec("app/both", &seen("/shared")), "both/mark node/mark");
    assert_eq!(
        ns.exec("app/in", &seen("/shared")),
        "both/mark in/mark node/mark"
    );
    assert_eq!(ns.exec("app/none", &seen("/shared")), "");
}

#[test]
fn a_secret_that_has_propagated_to_the_node_goes_with_its_pod() {
    let ns = Namespace::shared();
    let folder = format!("/run/{}", ns.name);
    ns.sandbox.sh(&format!("mkdir -p {folder}"));
    let mounts = json!([
        {"name": "node", "mountPath": "/node", "mountPropagation": "Bidirectional"},
        {"name": "secret", "mountPath": "/node/whole"},
        sub_path("secret", "keys/key", "/node/file"),
        sub_path("secret", "keys", "/node/folder"),
    ]);
    let items = json!([{"key": "key", "path": "keys/key"}]);
    let volumes = json!([
        {"name": "node", "hostPath": {"path": folder}},
        {"name": "secret", "secret": {"secretName": "secret", "items": items}},
    ]);
    ns.create([secret("secret", json!({"key": "classified"}))]);
    ns.run(
        idle_pod("app")
            .main(json!({"volumeMounts": mounts, "securityContext": {"privileged": true}}))
            .spec(json!({"volumes": volumes})),
    );
    ns.exec("app", "echo kept >/node/data");
    let readable = format!("grep -rl classified {folder} | wc -l");
    assert_eq!(ns.sandbox.sh(&readable), "3");
    ns.delete("app");
    assert_eq!(ns.sandbox.sh(&readable), "0");
    assert_eq!(ns.sandbox.sh(&format!("cat {folder}/data")), "kept");
}
