//! `plimsoll snapshot save` and `restore`.

use super::machine::{Cluster, Machine, restarts, web};
use crate::harness::*;

pub fn a_snapshot_brings_the_workloads_back(cluster: &Cluster) {
    let ns = cluster.namespace();
    let [first, worker] = [0, 1].map(|number| cluster.machine(number));
    ns.create(web("web", &first));
    ns.pods().wait("the server", |pod| pod.is("Ready"));
    let client = ns.run(idle_pod("client").spec(worker.node_selector()));
    ns.until("client", "timeout 2 wget -qO- http://web:8080");
    ns.kubectl(&[
        "create",
        "secret",
        "generic",
        "saved",
        "--from-literal=word=kept",
    ]);
    let file = cluster.folder.join("saved.tar").display().to_string();
    save(&first, &worker, &file);
    assert!(
        first
            .plimsoll(&format!("snapshot restore {file}"))
            .failure()
            .contains("another plimsoll is using")
    );
    // These writes make the worker see resource versions far ahead of the snapshot's.
    for number in 0..300 {
        cluster.api.post(
            &ns.path("configmaps"),
            &object("ConfigMap", &format!("later-{number}")),
        );
    }
    // A trial restore in another folder, and its purge, don't disturb the running node.
    first
        .plimsoll(&format!("snapshot restore {file} --data-dir /run/trial"))
        .success();
    first
        .plimsoll("down --purge --data-dir /run/trial")
        .success();
    ns.exec("client", "timeout 30 wget -qO- http://web:8080");
    ns.run(idle_pod("later").spec(worker.node_selector()));

    let revision = || cluster.api.get(&ns.path("pods"))["metadata"]["resourceVersion"].take();
    let seen = revision();

    first.plimsoll("down --purge").success();
    damaged_snapshots_are_refused(&first, &file);
    first
        .plimsoll(&format!("snapshot restore {file}"))
        .success();

    start_on_a_full_disk(cluster, &first);

    // A watcher that comes back is told to list again, and never sees a version go back.
    let number = |version: &Value| version.text().parse::<u64>().unwrap();
    assert!(number(&revision()) > number(&seen));
    let watch = format!(
        "{}?watch=1&resourceVersion={}",
        ns.path("pods"),
        seen.text()
    );
    let answer = cluster
        .kubectl_command()
        .args(["get", "--raw", &watch])
        .run();
    assert!(answer.stdout.contains(r#""code":410"#), "{answer:?}");

    eventually("the worker to catch up", || {
        (restarts(&worker.ready())
            .iter()
            .filter(|it| it.contains("restored"))
            .count()
            == 3)
            .then_some(())
    });
    eventually("the Service to answer", || {
        ns.try_exec("client", "timeout 2 wget -qO- http://web:8080")
            .status
            .success()
            .then_some(())
    });
    assert_eq!(
        ns.pod("client").container_id("main"),
        client.container_id("main")
    );
    assert_eq!(
        ns.kubectl(&[
            "get",
            "secret/saved",
            "-o=go-template={{.data.word | base64decode}}"
        ]),
        "kept"
    );
    assert!(cluster.api.find(&ns.path("pods/later")).is_none());
    let later = "ctr -n k8s.io containers list -q 'labels.\"io.kubernetes.pod.name\"==later'";
    eventually("the later pod to end", || {
        worker.sh(later).is_empty().then_some(())
    });
    ns.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
}

/// Only a control-plane node saves a snapshot, and a failed save harms no earlier one.
fn save(first: &Machine, worker: &Machine, file: &str) {
    assert!(
        worker
            .plimsoll(&format!("snapshot save {file}"))
            .failure()
            .contains("node1 is a worker")
    );
    first.plimsoll(&format!("snapshot save {file}")).success();
    assert_eq!(
        first.sh(&format!("stat -c %a {file}; tar -tf {file}")),
        "600\ncluster.json\netcd.db"
    );
    // A disk that is too small leaves the older snapshot whole.
    first.sh(
        "mkdir /run/small; mount -t tmpfs -o size=64k tmpfs /run/small; echo older \
         >/run/small/saved.tar",
    );
    assert!(
        first
            .plimsoll("snapshot save /run/small/saved.tar")
            .failure()
            .to_lowercase()
            .contains("no space left")
    );
    assert_eq!(
        first.sh("cd /run/small; ls -A; cat saved.tar"),
        "saved.tar\nolder"
    );
}

fn damaged_snapshots_are_refused(first: &Machine, file: &str) {
    first.sh(&format!(
        "cd /run; head -c 100000 {file} >short; cp {file} spoilt; echo x | dd of=spoilt bs=1 \
         seek=90000 conv=notrunc"
    ));
    for (bad, words) in [
        ("/run/short", "cut short"),
        ("/run/spoilt", "sha256"),
        ("/etc/hosts", "isn't a whole snapshot"),
    ] {
        let error = first.plimsoll(&format!("snapshot restore {bad}")).failure();
        assert!(error.contains(words), "{error}");
    }
    first
        .command(&[
            "prlimit",
            "--fsize=100000",
            "plimsoll",
            "snapshot",
            "restore",
            file,
        ])
        .run()
        .failure();
}

/// With the disk full, the data folder can still be opened, and the node comes up once there is
/// room.
fn start_on_a_full_disk(cluster: &Cluster, first: &Machine) {
    first.plimsoll("up --prepare").success();
    let disk = cluster
        .folder
        .join("nodes/node0/data")
        .display()
        .to_string();
    cluster.sh(&format!(
        "mount -o remount,size=$(df -k --output=used '{disk}' | tail -1 | tr -d ' ')k '{disk}'"
    ));
    first.spawn("up");
    let status = || serde_json::from_str::<Value>(&first.plimsoll("status -o json").stdout).ok();
    // etcd ends only if its database has to grow. If that has free pages, the keys' files are the
    // first to find no room.
    let etcd_ended = |status: &Value| {
        restarts(status)
            .iter()
            .any(|it| it.starts_with("etcd: it ended"))
    };
    let keys_wait = |status: &Value| {
        status["warnings"]
            .items()
            .iter()
            .any(|it| it.text().contains("No space left"))
    };
    let held_up = eventually("the full disk to hold up the control plane", || {
        status().filter(|status| etcd_ended(status) || keys_wait(status))
    });
    assert_eq!(held_up["state"], "starting");
    cluster.sh(&format!("mount -o remount,size=50% '{disk}'"));
    first.ready();
}
