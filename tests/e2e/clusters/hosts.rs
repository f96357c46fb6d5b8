//! `plimsoll up` and `down` on one machine, and what they do to its data folder.

use super::machine::{Cluster, DATA, restarts, web};
use crate::harness::*;

pub fn pods_and_services_reach_across_nodes(cluster: &Cluster) {
    let ns = cluster.namespace();
    let [first, worker] = [0, 1].map(|number| cluster.machine(number));
    cluster.load(&Image::new("plimsoll.test/everywhere:1"));
    ns.create(web("web", &worker));
    ns.run(
        idle_pod("client")
            .spec(first.node_selector())
            .main(json!({"image": "plimsoll.test/everywhere:1"})),
    );
    let server = ns.pods().wait("the server", |pod| {
        pod.name().starts_with("web-") && pod.is("Ready")
    });
    let service = cluster.api.get(&ns.path("services/web"));
    let pod = &server["status"]["podIPs"];
    let own = &service["spec"]["clusterIPs"];
    let hosts = [
        "web".into(),
        pod[0]["ip"].text().into(),
        format!("[{}]", pod[1]["ip"].text()),
        format!("[{}]", own[1].text()),
    ];
    let calls = hosts
        .map(|host: String| format!("timeout 2 wget -qO- 'http://{host}:8080'"))
        .join(" && ");
    assert_eq!(
        ns.until(
            "client",
            &format!(" ({calls}) | sort | uniq -c | grep ' 4 '")
        )
        .trim(),
        format!("4 {}", server.name())
    );
    // The Service also answers outside the cluster's nodes, and a pod reaches an address outside
    // the pods' range.
    assert_eq!(
        cluster.sh(&format!(
            "busybox wget -qO- http://web.{}.svc.cluster.local:8080",
            ns.name
        )),
        server.name()
    );
    ns.exec("client", "ping -c1 192.0.2.254");
    assert!(
        worker
            .sh("ctr -n k8s.io images list -q")
            .contains("plimsoll.test/everywhere:1")
    );
    ns.kubectl(&["delete", "deployments,pods", "--all", "--wait=false"]);
}

pub fn pods_outlast_their_host(cluster: &Cluster) {
    let ns = cluster.namespace();
    let first = cluster.machine(0);
    let pod = ns.run(
        pod("kept", "while :; do echo >>/tmp/ticks; sleep 0.1; done").spec(first.node_selector()),
    );
    assert!(
        first
            .plimsoll("up")
            .failure()
            .contains("another plimsoll is using")
    );
    first.sh(&format!(
        "kill -9 {}",
        first.status()["parts"]["dns"]["pid"]
    ));
    eventually("its restart", || {
        restarts(&first.status())
            .first()
            .filter(|it| it.starts_with("dns: it ended (signal: 9"))
            .cloned()
    });

    // A kube-proxy that ends while an endpoint is away leaves these chains empty. A node is ready
    // only if the `kubernetes` Service works.
    let empty_chains = |kinds: &str| {
        first.sh(&format!(
            "chains=$(nft list table ip kube-proxy | grep -oE 'chain \
             ({kinds})-[A-Z0-9]+-default/kubernetes/[^ ]+')
            echo \"$chains\" | sed 's/^chain/flush chain ip kube-proxy/' | nft -f -"
        ))
    };
    empty_chains("endpoint");
    // The machine's init process starts the host again after a kill.
    first.signal_host("KILL");
    first.ready();
    first.signal_host("TERM");
    empty_chains("service|endpoint");
    let stopped = first.plimsoll("status");
    assert!(stopped.stdout.contains("is stopped") && stopped.failure().contains("isn't running"));
    assert!(
        first
            .plimsoll("up --node-name other")
            .failure()
            .contains("--node-name can't change: this folder's is node0")
    );
    assert!(
        first
            .plimsoll("up --data-dir /run/second")
            .failure()
            .contains("may have pods here")
    );
    // An upgrade is a start from another binary. If etcd's data is missing, it must not start with
    // an empty database.
    first.sh(&format!("mv {DATA}/etcd/member {DATA}/away"));
    first.sh(
        "cp -L $(command -v plimsoll) /run/newer; setsid -f /run/newer up \
         >>/var/log/plimsoll/host.log 2>&1 </dev/null",
    );
    eventually("its complaint", || {
        first
            .log("host")
            .contains("member/wal is gone")
            .then_some(())
    });
    first.sh(&format!("mv -T {DATA}/away {DATA}/etcd/member"));
    let reasons = restarts(&first.ready());
    assert!(
        reasons[1].starts_with("host: it was killed") && reasons[2].starts_with("host: SIGTERM"),
        "{reasons:?}"
    );
    ns.exec(
        "kept",
        "rm /tmp/ticks; until [ -e /tmp/ticks ]; do sleep 0.1; done",
    );
    assert_eq!(ns.pod("kept").container("main"), pod.container("main"));
    let shown = first.plimsoll("status").success();
    for words in [
        "ETCD MEMBER",
        "leader  healthy",
        "kube-controller-manager  node0",
        "apiserver-node-client",
        "it was killed",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    ns.delete("kept");
}

pub fn down_removes_what_was_made(cluster: &Cluster) {
    let ns = cluster.namespace();
    let worker = cluster.machine(1);
    let folder = cluster.folder.join("precious");
    std::fs::create_dir_all(folder.join("inner")).unwrap();
    std::fs::write(folder.join("inner/file"), "kept").unwrap();
    let mounts =
        json!({"volumeMounts": [{"name": "host", "mountPath": "/host", "subPath": "inner"}]});
    ns.run(
        idle_pod("user")
            .spec(worker.node_selector())
            .volume("host", json!({"hostPath": {"path": folder}}))
            .main(mounts),
    );
    let traces = "set +e; ip -o link | grep -e cni0 -e veth; ip route | grep 10.244; ip -6 route \
                  | grep 10:244; ip address | grep 169.254;
        nft list tables | grep -e plimsoll -e kube; grep -e /kubelet/ -e /containerd/ /proc/mounts;
        find /sys/fs/cgroup/ -name 'kubepods*'; grep -ls -e shim -e sleep -e kube \
                  /proc/[0-9]*/comm; true";

    assert!(
        worker
            .plimsoll("down")
            .stderr
            .contains("`plimsoll up` brings it back")
    );
    assert_eq!(worker.sh(traces), "");
    worker.spawn("up");
    worker.ready();
    eventually("the pod to return", || {
        ns.try_exec("user", "test -e /host/file")
            .status
            .success()
            .then_some(())
    });
    assert_ne!(worker.sh(traces), "");

    // A purge also works while no host is running.
    worker.signal_host("TERM");
    worker.sh(&format!(
        "cd {DATA}; mkdir share; mount --bind '{}' share",
        folder.display()
    ));
    assert!(
        worker
            .plimsoll("down --purge")
            .stderr
            .contains("share, where something is mounted")
    );
    worker.sh(&format!("cd {DATA}; umount share; rmdir share"));
    assert_eq!(
        worker.sh(&format!(
            "{traces}; find {DATA} /var/lib/kubelet -mindepth 1"
        )),
        ""
    );
    assert_eq!(
        std::fs::read_to_string(folder.join("inner/file")).unwrap(),
        "kept"
    );
    assert!(
        worker
            .plimsoll("down")
            .failure()
            .contains("holds no lasting node")
    );
}

/// This runs on the worker's machine, which has been purged.
pub fn every_missing_prerequisite_is_named(cluster: &Cluster) {
    let script = "busybox httpd -f -p 10250 & trap \"kill $!\" EXIT; until ss -ltn | grep -q \
                  :10250; do sleep 0.1; done
        mkdir -p /run/none; PLIMSOLL_TOOLS=/run/none PATH=/run/none $(command -v plimsoll) up \
                  --node-ip 198.51.100.1 \\
        --pod-cidr 192.0.0.0/16";
    let empty = cluster.machine(1);
    let error = empty.command(&["sh", "-c", script]).run().failure();
    for words in [
        "kube-apiserver: download",
        "coredns: download",
        "198.51.100.1, the node's address",
        "in use: 10250",
        "overlaps",
    ] {
        assert!(error.contains(words), "{error}");
    }
    for (args, words) in [
        (
            "--pod-cidr 10.96.0.0/12",
            "--pod-cidr and --service-cidr overlap",
        ),
        ("--pod-cidr fd00::/56", "each take an IPv4 range"),
        ("--service-cidr 10.96.0.0/30", "must be from /12 to /28"),
        ("--node-ip 127.0.0.1", "other nodes couldn't reach"),
        ("--node-name A_b", "lower-case letters"),
        ("--cert-lifetime 1m --upstream node", "must be 20m or more"),
        ("--data-dir /etc", "neither empty nor Plimsoll's"),
    ] {
        let error = empty.plimsoll(&format!("up --prepare {args}")).failure();
        assert!(error.contains(words), "{args}: {error}");
    }
    assert_eq!(empty.sh(&format!("ls -A {DATA}")), "");
}

pub fn no_full_disk_or_kill_spoils_a_folder(cluster: &Cluster) {
    // Each size of disk makes the first start fail at another write. A limit on the size of files
    // kills it in the middle of one.
    let script = r#"
        mkdir -p /run/disk; first="plimsoll up --prepare --data-dir /run/disk"; cut=0
        opens() {
            mount -o remount,size=10m /run/disk
            $first 2>/dev/null
            test "$(plimsoll certs -o json --data-dir /run/disk | grep -c '"issuer": "')" = 16
        }
        for pages in $(seq 1 $STEP 44); do
            mount -t tmpfs -o size=$((pages * 4))k tmpfs /run/disk
            $first 2>/run/said || { grep -q 'No space left' /run/said; cut=$((cut + 1)); }
            opens
            mount -o remount,size=$(df -k --output=used /run/disk | tail -1 | tr -d ' ')k /run/disk
            $first 2>/dev/null
            if $first --cert-lifetime 1h 2>/dev/null; then exit 3; fi
            opens
            umount /run/disk
        done
        for bytes in $(seq 1 $((STEP * 25)) 900); do
            mount -t tmpfs tmpfs /run/disk
            prlimit --fsize=$bytes $first 2>&- || cut=$((cut + 1))
            opens
            prlimit --fsize=$bytes $first --cert-lifetime 1h --tls-name api.test 2>&- ||
                cut=$((cut + 1))
            opens
            umount /run/disk
        done
        echo $cut"#;
    let (step, least) = if long() { (1, 100) } else { (9, 10) };
    let outcome = cluster
        .machine(1)
        .command(&["env", &format!("STEP={step}"), "sh", "-ec", script])
        .run();
    let cut: u32 = outcome.success().parse().unwrap();
    assert!(cut >= least, "only {cut} starts were cut short");
}
