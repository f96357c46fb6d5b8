//! The set-up script without micromamba, against a mirror on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");
/// Lays the files out as their makers do: Kubernetes publishes a bare checksum, CoreDNS one with a
/// file name, and OpenShift a list.
const MIRROR: &str = r#"
    . "$1/versions.env"
    arch=$(dpkg --print-architecture)
    mkdir -p v$KUBERNETES_VERSION/bin/linux/$arch v$COREDNS_VERSION
    for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
        file=v$KUBERNETES_VERSION/bin/linux/$arch/$name
        printf '#!/bin/sh\necho %s\n' $name >$file
        printf %s $(sha256sum $file | cut -c-64) >$file.sha256
    done
    printf '#!/bin/sh\necho coredns\n' >coredns
    archive=coredns_${COREDNS_VERSION}_linux_$arch.tgz
    tar -czf v$COREDNS_VERSION/$archive coredns
    (cd v$COREDNS_VERSION && sha256sum $archive >$archive.sha256)
    folder=$(uname -m)/clients/ocp/$OPENSHIFT_VERSION
    mkdir -p $folder
    printf '#!/bin/sh\necho oc\n' >oc
    tar -czf $folder/openshift-client-linux-$OPENSHIFT_VERSION.tar.gz oc
    (cd $folder && touch another && sha256sum another *.gz >sha256sum.txt)
    mkdir linux-$arch
    printf '#!/bin/sh\necho helm\n' >linux-$arch/helm
    archive=helm-v$HELM_VERSION-linux-$arch.tar.gz
    tar -czf $archive linux-$arch
    sha256sum $archive | cut -c-64 >$archive.sha256
    echo $file
"#;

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
        .env("PLIMSOLL_TOOLS", &tools);
    setup
        .env("KUBERNETES_MIRROR", &url)
        .env("COREDNS_MIRROR", &url)
        .env("OPENSHIFT_MIRROR", &url)
        .env("no_proxy", "*");
    setup.env("HELM_MIRROR", &url);

    let good = fs::read(&kubectl).unwrap();
    fs::write(&kubectl, "damaged").unwrap();
    let error = setup.run().failure();
    assert!(
        error.contains("the checksum of") && error.contains("/kubectl is "),
        "{error}"
    );
    fs::remove_file(&kubectl).unwrap();
    assert!(setup.run().failure().contains("cannot download"));
    assert!(!tools.exists());

    fs::write(&kubectl, good).unwrap();
    let outcome = setup.run();
    assert!(
        outcome.status.success() && outcome.stderr.contains("Will fetch"),
        "{outcome:?}"
    );
    for name in [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kube-proxy",
        "kubelet",
        "kubectl",
        "coredns",
        "oc",
        "helm",
    ] {
        assert_eq!(Command::new(tools.join(name)).run().success(), name);
    }
    drop(mirror);
    let again = setup.run();
    assert!(
        again.status.success() && again.stderr.is_empty(),
        "{again:?}"
    );
}
