//! `plimsoll upgrade`, and the versions that a start or an upgrade refuses.

use std::path::Path;

use plimsoll_model::Version;

use super::super::guard;
use super::super::machine::{Cluster, DATA, KEY_CHANGE_LIMIT, Machine, restarts, web};
use super::super::writes::Load;
use super::{assert_says, assert_still_running, containers, platform, programs_of, refused_start};
use crate::harness::*;

/// Asks a Service by its name and the API's own Service in turn, and notes each outcome.
const CLIENT: &str = "while sleep 0.2; do
    timeout 20 wget -qO- http://web:8080 >/dev/null && nc -w 20 kubernetes.default 443 -e true \
        && echo ok || echo \"failed at `date`\"
done";

pub fn previous_minor() -> Version {
    let current = Version::kubernetes();
    Version {
        minor: current.minor - 1,
        ..current
    }
}

/// The patch that is installed of a minor.
fn installed(minor: Version) -> Version {
    let folders = std::fs::read_dir(installed_tools()).unwrap().flatten();
    let versions = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    versions.filter(|&it| minor.includes(it)).max().unwrap()
}

/// Three control-plane nodes and a worker.
pub fn start_on_the_previous_minor() -> Cluster {
    let tools = if long() {
        platform::earlier_programs()
    } else {
        ToolsFolder::default()
    };
    Cluster::start_on(
        4,
        3,
        &[&format!("--kubernetes={}", previous_minor())],
        tools,
    )
}

fn upgrade(machine: &Machine, version: Version) -> Outcome {
    let mut command = machine.command(&["plimsoll", "upgrade", &version.to_string()]);
    command.run_within(KEY_CHANGE_LIMIT, b"")
}

fn tools_without(version: Version) -> ToolsFolder {
    let tools = ToolsFolder::default();
    tools.remove(&version.to_string());
    tools
}

pub fn an_upgrade_fails_no_request_and_restarts_no_container(cluster: &Cluster) {
    let [from, to] = [previous_minor(), Version::kubernetes()].map(installed);
    let ns = cluster.namespace();
    let [first, worker] = [0, 3].map(|number| cluster.machine(number));
    ns.create(web("web", &first));
    ns.run(idle_pod("waiter").spec(worker.node_selector()));
    ns.until("waiter", "timeout 2 wget -qO- http://web:8080");
    for machine in [&worker, &cluster.machine(1)] {
        eventually("the Service's rules", || {
            machine
                .sh("nft list ruleset")
                .contains("/web/")
                .then_some(())
        });
        ns.run(pod(&machine.name, CLIENT).spec(machine.node_selector()));
    }
    guard::wait_for_guards(cluster, 3);
    wait_for_version(&worker, from);
    nothing_moves_out_of_turn(cluster, from, to);
    let before = containers(cluster);

    let load = Load::default();
    let pods = ns.pods();
    std::thread::scope(|scope| {
        let _ends_the_load = load.start(scope, &ns, &worker);
        for machine in cluster.machines() {
            let earlier = restarts(&machine.status()).len();
            upgrade(&machine, to).success();
            let status = machine.status();
            let reason = format!("Kubernetes was upgraded from {from} to {to}");
            let mut expected = vec![format!("proxy: {reason}")];
            if machine.name != worker.name {
                expected.insert(0, format!("apiserver: {reason}"));
                let file = format!("{DATA}/snapshots/before-kubernetes-{to}.tar");
                let manifest = machine.sh(&format!("tar -xOf {file} cluster.json"));
                assert_says(&manifest, &format!(r#""kubernetes": "{from}""#));
            }
            assert_eq!(restarts(&status)[earlier..], expected);
            assert_eq!(programs_of(&status, &machine.name)["kube-proxy"], json!(to));
            if machine.name == first.name {
                assert_eq!(status["kubernetes"], json!(from));
                assert_says(
                    &upgrade(&worker, to).failure(),
                    "newer than the API server on node1",
                );
                assert_says(
                    &upgrade(&first, to.next_minor()).failure(),
                    "leave node1 too far behind",
                );
            }
        }
        load.wait_for_more(&pods);
    });

    for client in ["node1", "node3"] {
        let log = ns.logs(client);
        assert!(
            log.lines().count() > 10 && log.lines().all(|line| line == "ok"),
            "{client}: {log}"
        );
    }
    load.assert_nothing_was_lost(&ns, &pods, &first);
    assert_still_running(cluster, &before);
    wait_for_version(&worker, to);
    assert_eq!(cluster.api.get("/version")["gitVersion"], format!("v{to}"));
    nothing_goes_back(&first, from, to);
    ns.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
}

fn wait_for_version(machine: &Machine, version: Version) {
    eventually("the cluster's version", || {
        (machine.status()["kubernetes"] == json!(version)).then_some(())
    });
}

fn nothing_moves_out_of_turn(cluster: &Cluster, from: Version, to: Version) {
    let [first, worker] = [0, 3].map(|number| cluster.machine(number));
    assert_says(&upgrade(&first, to.next_minor()).failure(), "skips a minor");
    assert_says(
        &upgrade(&worker, to).failure(),
        "upgrade the control plane first",
    );
    assert!(upgrade(&first, from).stderr.contains("already"));
    let only_newer = tools_without(from);
    for program in ["kube-apiserver", "kube-proxy"] {
        let path = installed_tools().join(format!("{to}/{program}"));
        std::os::unix::fs::symlink(path, Path::new(only_newer.path()).join(program)).unwrap();
    }
    assert_says(
        &refused_start(&first, &only_newer, ""),
        &format!("`plimsoll upgrade {to}`"),
    );
}

fn nothing_goes_back(first: &Machine, from: Version, to: Version) {
    let words = format!("is a downgrade from {to}");
    assert_says(&upgrade(first, from).failure(), &words);
    let option = format!("--kubernetes {}", from.without_patch());
    assert_says(
        &refused_start(first, &ToolsFolder::default(), &option),
        &words,
    );
    // These programs are in the folder of the version that the node ran.
    let replaced = tools_without(to);
    let folder = Path::new(replaced.path()).join(to.to_string());
    std::os::unix::fs::symlink(installed_tools().join(from.to_string()), folder).unwrap();
    assert_says(&refused_start(first, &replaced, ""), &words);
}

/// A mirror on the node's loopback has a newer patch, whose API server can't start.
pub fn a_patch_is_fetched_and_undone_if_it_fails(cluster: &Cluster) {
    let minor = Version::kubernetes();
    let (from, to) = (installed(minor), format!("{minor}.999"));
    let first = cluster.machine(0);
    let mirror = tempfile::tempdir().unwrap();
    std::fs::write(
        mirror.path().join(format!("stable-{minor}.txt")),
        format!("v{to}"),
    )
    .unwrap();
    for program in std::fs::read_dir(installed_tools().join(from.to_string())).unwrap() {
        let path = mirror
            .path()
            .join("programs")
            .join(program.unwrap().file_name());
        ToolsFolder::write_stand_in(&path, &to, "echo unknown flag; exit 1");
    }
    let script = format!(
        "cd {mirror}; mkdir -p v{to}/bin/linux; (cd programs; for it in *; do sha256sum $it >$it.sha256; done)
        mv programs v{to}/bin/linux/$(dpkg --print-architecture)
        busybox httpd -f -p 127.0.0.1:8099 & trap \"kill $!\" EXIT
        until ss -ltn | grep -q :8099; do sleep 0.1; done
        KUBERNETES_MIRROR=http://127.0.0.1:8099 no_proxy='*' PLIMSOLL_SOURCE=makers \
            PLIMSOLL_TOOLS={tools} plimsoll upgrade",
        mirror = mirror.path().display(),
        tools = cluster.tools().path(),
    );
    let error = first.command(&["sh", "-ec", &script]).run().failure();
    for words in [
        &format!("kubernetes {to} from its makers"),
        "unknown flag",
        &format!("went back to Kubernetes {from}"),
    ] {
        assert_says(&error, words);
    }
    std::fs::remove_dir_all(Path::new(cluster.tools().path()).join(to)).unwrap();
    cluster.tools().take_defaults();
    let served = eventually("the API server", || {
        block_on(cluster.api.client.get::<Value>("/version")).ok()
    });
    assert_eq!(served["gitVersion"], format!("v{from}"));
    assert_says(
        &first.sh(&format!("cat {DATA}/cluster.json")),
        &format!("\"{from}\""),
    );
}
