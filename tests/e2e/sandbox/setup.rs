//! The set-up script without micromamba, against a mirror on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");
/// Lays the files out as their makers do: some publish a bare checksum, some one with a file name,
/// and some a list. Each program prints its name.
const MIRROR: &str = r#"
    . "$1/versions.env"
    arch=$(dpkg --print-architecture)
    program() { mkdir -p $(dirname $1); printf '#!/bin/sh\necho %s\n' ${2:-$(basename $1)} >$1; }
    archive() {
        file=$1; shift; mkdir -p $(dirname $file)
        for name; do program in/$name; done
        tar -czf $file -C in .; rm -r in
    }
    beside() { (cd $(dirname $1); sha256sum $(basename $1) >$(basename $1)$2); }
    listed() { (cd $(dirname $1); touch another; sha256sum another $(basename $1) >$2); }
    for minor in 1.$((${KUBERNETES_VERSION#1.} - 1)) $KUBERNETES_VERSION; do
        echo v$minor.7 >stable-$minor.txt
        for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
            last=v$minor.7/bin/linux/$arch/$name
            program $last; printf %s $(sha256sum $last | cut -c-64) >$last.sha256
        done
    done
    top=etcd-v$ETCD_VERSION-linux-$arch
    archive v$ETCD_VERSION/$top.tar.gz $top/etcd $top/etcdctl $top/etcdutl; listed $file SHA256SUMS
    archive v$CONTAINERD_VERSION/containerd-$CONTAINERD_VERSION-linux-$arch.tar.gz \
        bin/containerd bin/containerd-shim-runc-v2 bin/ctr; beside $file .sha256sum
    file=v$RUNC_VERSION/runc.$arch; program $file runc; listed $file runc.sha256sum
    file=$CRUN_VERSION/crun-$CRUN_VERSION-linux-$arch; program $file crun; listed $file CHECKSUMS
    archive v$CNI_VERSION/cni-plugins-linux-$arch-v$CNI_VERSION.tgz bridge host-local loopback portmap
    beside $file .sha256
    archive v$COREDNS_VERSION/coredns_${COREDNS_VERSION}_linux_$arch.tgz coredns; beside $file .sha256
    archive $(uname -m)/clients/ocp/$OPENSHIFT_VERSION/openshift-client-linux-$OPENSHIFT_VERSION.tar.gz oc
    listed $file sha256sum.txt
    archive helm-v$HELM_VERSION-linux-$arch.tar.gz linux-$arch/helm; beside $file .sha256
    echo $last
"#;
const MIRRORS: &str = "KUBERNETES ETCD CONTAINERD RUNC CRUN CNI COREDNS OPENSHIFT HELM";

fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head
                .first()
                .and_then(|line| line.strip_prefix("GET /")?.split(' ').next());
            let reply = match path.and_then(|path| fs::read(root.join(path)).ok()) {
                Some(body) => [b"HTTP/1.0 200 OK\r\n\r\n".to_vec(), body].concat(),
                None => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
            };
            let _ = stream.write_all(&reply);
        }
    });
    url
}

#[test]
fn downloads_are_installed_only_if_every_checksum_holds() {
    let mirror = tempfile::tempdir().unwrap();
    let work = tempfile::tempdir().unwrap();
    let kubectl = Command::new("sh")
        .current_dir(mirror.path())
        .args(["-ec", MIRROR, "mirror", SCRIPTS])
        .run()
        .success();
    let kubectl = mirror.path().join(kubectl);
    let tools = work.path().join("a folder");
    let url = serve(mirror.path().into());
    let mut setup = Command::new(Path::new(SCRIPTS).join("setup"));
    setup
        .args(["--only", "releases"])
        .env("PLIMSOLL_MICROMAMBA", "")
        .env("PLIMSOLL_TOOLS", &tools)
        .env("no_proxy", "*")
        .env_remove("PLIMSOLL_SOURCE");
    for name in MIRRORS.split(' ').chain(["DEBIAN"]) {
        setup.env(format!("{name}_MIRROR"), &url);
    }

    let good = fs::read(&kubectl).unwrap();
    fs::write(&kubectl, "damaged").unwrap();
    let error = setup.run().failure();
    assert!(
        error.contains("the checksum of") && error.contains("/kubectl is "),
        "{error}"
    );
    fs::remove_file(&kubectl).unwrap();
    let error = setup.run().failure();
    assert!(
        error.contains("Cannot download") && error.contains("from: makers conda-forge"),
        "{error}"
    );
    assert_eq!(fs::read_dir(&tools).unwrap().count(), 0);

    fs::write(&kubectl, good).unwrap();
    let outcome = setup.run();
    assert!(
        outcome.status.success() && outcome.stderr.contains("Will fetch"),
        "{outcome:?}"
    );
    let patch = format!("{}.7", plimsoll_model::version::KUBERNETES);
    let kubernetes = [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kube-proxy",
        "kubelet",
    ];
    let others = "kubectl etcd etcdctl etcdutl containerd containerd-shim-runc-v2 ctr runc crun \
                  cni/bridge cni/portmap coredns oc helm";
    let paths = kubernetes.map(|name| format!("{patch}/{name}"));
    for path in paths.iter().map(String::as_str).chain(others.split(' ')) {
        let name = Command::new(tools.join(path)).run().success();
        assert_eq!(path.rsplit('/').next(), Some(&*name));
    }
    assert!(!outcome.stderr.contains("OLDER"), "{outcome:?}");

    // A later release that is in use stays, since going back would kill the containers.
    let containerd = tools.join("containerd").canonicalize().unwrap();
    fs::write(&containerd, "#!/bin/sh\necho containerd v99.0.0").unwrap();
    let marker = fs::read_dir(&tools)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut marker = marker.filter(|path| path.to_str().unwrap().contains("/.containerd-"));
    fs::remove_file(marker.next().unwrap()).unwrap();
    drop(mirror);
    let again = setup.run();
    assert!(
        again.status.success() && again.stderr.is_empty(),
        "{again:?}"
    );
}
