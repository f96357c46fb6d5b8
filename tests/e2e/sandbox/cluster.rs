//! What every sandbox's cluster has, tried on the shared one.

use std::os::unix::fs::PermissionsExt;

use super::{http_get, node_port_service, web_pod};
use crate::harness::*;

#[test]
fn every_file_with_a_key_is_private() {
    let sandbox = Sandbox::shared();
    let files = sandbox.sh(&format!(
        "cd {}; grep -d skip -lE 'PRIVATE KEY|client-key' kubeconfig pki/* config/*.*",
        sandbox.folder.display()
    ));
    assert!(files.lines().count() > 15, "{files}");
    for file in files.lines().chain(["control.sock"]) {
        assert_eq!(
            sandbox
                .folder
                .join(file)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{file}"
        );
    }
}

#[test]
fn etcd_takes_only_its_own_authoritys_clients() {
    let sandbox = Sandbox::shared();
    let ask = |certificate: &[&str]| {
        let mut curl = sandbox.command("curl");
        curl.current_dir(sandbox.folder.join("pki")).args([
            "-fsS",
            "--noproxy",
            "*",
            "--cacert",
            "etcd-ca.crt",
        ]);
        curl.args(certificate)
            .arg("https://127.0.0.1:2379/version")
            .run()
    };
    assert!(
        ask(&["--cert", "apiserver-etcd-client.pem"])
            .success()
            .contains("etcdserver")
    );
    ask(&["--cert", "admin.pem"]).failure();
    ask(&[]).failure();
}

#[test]
fn each_part_has_its_own_identity_and_no_more_rights_than_it_needs() {
    let sandbox = Sandbox::shared();
    let kubectl = |part: &str, args: &[&str]| {
        let config = sandbox.folder.join(format!("config/{part}.kubeconfig"));
        sandbox
            .command("kubectl")
            .arg("--kubeconfig")
            .arg(config)
            .args(args)
            .run()
    };
    for (part, user) in [
        ("node", "system:node:node0"),
        ("scheduler", "system:kube-scheduler"),
        ("controllers", "system:kube-controller-manager"),
        ("proxy", "system:serviceaccount:kube-system:kube-proxy"),
        ("dns", "system:serviceaccount:kube-system:coredns"),
        ("metrics", "plimsoll:metrics"),
    ] {
        let refusal = kubectl(part, &["delete", "--raw", "/api/v1/namespaces/none"]).failure();
        assert!(
            refusal.contains(&format!("User \"{user}\" cannot delete")),
            "{refusal}"
        );
    }
    let refusal = kubectl(
        "node",
        &["label", "node", NODE, "node-restriction.kubernetes.io/a=b"],
    )
    .failure();
    assert!(
        refusal.contains("is not allowed to modify labels"),
        "{refusal}"
    );
}

#[test]
fn offline_there_is_no_way_out() {
    let sandbox = Sandbox::shared();
    assert_eq!(
        sandbox.sh("ip route show default"),
        "default dev eth0 scope link"
    );
    assert_eq!(sandbox.sh("ls /sys/class/net/eth0/brif"), "");
    assert_eq!(
        sandbox.sh("ls /sys/class/net | grep -v ^veth | grep -E '^(tap|en|wl|eth)'"),
        "eth0"
    );
}

#[test]
fn exec_passes_on_input_status_and_the_namespaces() {
    let sandbox = Sandbox::shared();
    let script = "cat; hostname; echo $PLIMSOLL_SANDBOX; plimsoll sandbox list | grep -x \
                  $PLIMSOLL_SANDBOX; exit 7";
    let outcome = sandbox
        .command("sh")
        .args(["-c", script])
        .run_with(b"typed\n");
    assert_eq!(outcome.status.code(), Some(7));
    assert_eq!(
        outcome.stdout,
        format!("typed\nnode0\n{0}\n{0}\n", sandbox.name)
    );
    assert_eq!(
        sandbox.command("no-such-program").run().status.code(),
        Some(127)
    );
    sandbox.sh("diff /proc/self/cgroup /proc/1/cgroup");
    assert_eq!(
        std::fs::read_to_string(format!("/proc/{}/comm", sandbox.pid("etcd"))).unwrap(),
        "etcd\n"
    );
}

#[test]
fn a_loaded_image_serves_through_a_published_node_port_and_by_name() {
    let sandbox = Sandbox::shared();
    let ns = Namespace::shared();
    let refusal = sandbox
        .control("load")
        .arg("-")
        .run_with(b"not an archive")
        .failure();
    assert!(
        refusal.contains("cannot load standard input as an image archive"),
        "{refusal}"
    );
    sandbox.load(&Image::new("plimsoll.test/loaded:1"));
    ns.create([node_port_service("web")]);
    ns.run(web_pod("web").main(json!({"image": "plimsoll.test/loaded:1"})));

    let service = sandbox.api.get(&ns.path("services/front"));
    let address = sandbox
        .control("publish")
        .arg(format!("0:{}", service["spec"]["ports"][0]["nodePort"]))
        .run()
        .success();
    assert_eq!(
        eventually("the published port to answer", || http_get(&address)),
        "web"
    );
    // The pod reaches itself through its own Service.
    assert_eq!(ns.until("web", "timeout 2 wget -qO- http://front"), "web");
}

#[test]
fn the_pause_process_reaps_orphans_and_ends_on_sigterm() {
    let ns = Namespace::shared();
    ns.run(idle_pod("shared").spec(json!({"shareProcessNamespace": true})));
    let orphan = ns.exec("shared", "sh -c 'sleep 999 >/dev/null 2>&1 & echo $!'");
    ns.exec(
        "shared",
        &format!("grep -x 'PPid:.1' /proc/{orphan}/status && kill {orphan}"),
    );
    ns.until("shared", &format!("test ! -e /proc/{orphan}"));

    let container = json!({"name": "main", "image": PAUSE, "imagePullPolicy": "Never"});
    let pod = ns
        .run(idle_pod("pause").spec(json!({"containers": [container], "restartPolicy": "Never"})));
    let kill = [
        "-n",
        "k8s.io",
        "tasks",
        "kill",
        "--signal",
        "TERM",
        pod.container_id("main"),
    ];
    Sandbox::shared().command("ctr").args(kill).run().success();
    assert_eq!(ns.ended("pause").phase(), "Succeeded");
}
