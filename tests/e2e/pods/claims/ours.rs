//! What only our agent does with claims: refusing kinds that it lacks, provisioned folders, and
//! starts without the API server.

use plimsoll_model::local_volumes::{FOLDER, PROVISIONER, RELEASED_PREFIX, REMOVED, REQUESTED};

use super::*;

#[test]
fn other_kinds_of_volume_are_refused_by_name() {
    let ns = Namespace::shared();
    // The agent checks only the file's type. No device has this number.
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
    // This pod's eviction shows that the agent has checked the limits since the other wrote its
    // file.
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

/// The test takes the place of the controller that asks for a folder's removal.
#[test]
fn a_provisioned_folder_is_made_for_any_user_and_removed_once_nothing_is_in_the_way() {
    let ns = Namespace::shared();
    let sandbox = ns.sandbox;
    let host = HostDir::new(&ns);
    let name = format!(
        "pvc-{}",
        sandbox
            .api
            .get(&format!("/api/v1/namespaces/{}", ns.name))
            .uid()
    );
    let folder = format!("{FOLDER}/{name}");
    let key = format!("{RELEASED_PREFIX}{name}");
    let source = json!({"hostPath": {"path": folder, "type": "DirectoryOrCreate"}});
    let ours = json!({"annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}});
    bind(&ns, "data", volume(&name, source).metadata(ours));
    ns.run(using(idle_pod("user"), "data").spec(json!({"securityContext": {"runAsUser": 1000}})));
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
    let wait_for_event = |about: &str, words: &str| {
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
    wait_for_event("stray", "its name isn't");
    wait_for_event(&name, "a pod still uses it");
    assert!(outside.join("file").exists());

    sandbox.sh(&format!(
        "mount --bind {} {folder}/mounted",
        host.path.display()
    ));
    annotate(&stray, Value::Null);
    ns.delete("user");
    wait_for_event(&name, "busy");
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
        let part = json!({
            "volumeMounts": [{"name": "data", "mountPath": "/part", "subPath": "part"}],
        });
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
    // A reboot would unmount the volume too.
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

/// Under kubelet, runc 1.2 and later drop these options.
#[test]
fn mount_options_reach_the_container_however_it_mounts_the_volume() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    for (name, options) in [
        ("data", json!(["noexec", "nodev", "noatime"])),
        ("frozen", json!(["ro", "nosuid"])),
    ] {
        bind(
            &ns,
            name,
            local(&ns, &host, name).spec(json!({"mountOptions": options})),
        );
    }
    let mounts = json!([
        {"name": "data", "mountPath": "/data-part", "subPath": "part"},
        {"name": "data", "mountPath": "/data-read", "readOnly": true},
    ]);
    let script = "grep -E ' /(data|frozen)' /proc/mounts | cut -d' ' -f2,4 | sort";
    let pod = one_shot("reader", script).main(json!({"volumeMounts": mounts}));
    let output = ns.output_of(using(using(pod, "data"), "frozen"));
    for start in [
        "/data rw,nodev,noexec,noatime",
        "/data-part rw,nodev,noexec,noatime",
        "/data-read ro,nodev,noexec,noatime",
        "/frozen ro,nosuid",
    ] {
        // The folder's own file system may be `nosuid` too.
        let has_all = |line: &str| {
            let words: Vec<_> = line.split([' ', ',']).collect();
            start.split([' ', ',']).all(|word| words.contains(&word))
        };
        assert!(output.lines().any(has_all), "no {start} in: {output}");
    }
}
