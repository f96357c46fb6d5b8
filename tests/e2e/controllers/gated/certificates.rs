//! The publisher of the API server's ClusterTrustBundle, and the cleaner of PodCertificateRequests.

use std::fs;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::runs_upstream;
use crate::controllers::support::restart_same_controllers;
use crate::harness::*;

const BUNDLES: &str = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles";
const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";
const REQUESTS_VERSION: &str = "certificates.k8s.io/v1alpha1";

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.folder.join(file)).unwrap()
}

/// Waits until the signer has one bundle, which holds this file and is named after its hash.
#[track_caller]
fn published(sandbox: &Sandbox, file: &str) -> Value {
    let hash = sandbox.sh(&format!("sha256sum '{}/{file}'", sandbox.folder.display()));
    let name = format!("kubernetes.io:kube-apiserver-serving:{hash:.24}");
    let content = read(sandbox, file);
    let path = format!("{BUNDLES}?fieldSelector=spec.signerName%3D{SIGNER}");
    let mut bundles = sandbox.api.history(&path).wait_all(&name, |all| {
        all.len() == 1 && all[0].name() == name && all[0]["spec"]["trustBundle"] == content
    });
    bundles.remove(0)
}

pub fn the_root_ca_is_its_signers_only_bundle(sandbox: &Sandbox) {
    let api = &sandbox.api;
    let first = published(sandbox, "pki/ca.crt");
    let path = format!("{BUNDLES}/{}", first.name());
    let other = json!({"trustBundle": read(sandbox, "pki/front-proxy-ca.crt")});
    for signer in ["example.com/other", SIGNER] {
        let name = format!("{}:more", signer.replace('/', ":"));
        let spec = other.clone().with(json!({"signerName": signer}));
        api.post(BUNDLES, &json!({"metadata": {"name": name}, "spec": spec}));
    }
    api.patch(&path, &json!({"spec": other}));
    assert_eq!(published(sandbox, "pki/ca.crt").uid(), first.uid());
    block_on(api.client.delete(&path, &json!({}))).unwrap();
    assert_ne!(published(sandbox, "pki/ca.crt").uid(), first.uid());
    assert!(
        api.find(&format!("{BUNDLES}/example.com:other:more"))
            .is_some()
    );
}

pub fn a_new_root_ca_replaces_the_bundle(sandbox: &Sandbox) {
    let file = sandbox.folder.join("pki/bundle.crt");
    let flag = format!("--root-ca-file={}", file.display());
    let mut content = read(sandbox, "pki/ca.crt");
    for (round, more) in ["pki/front-proxy-ca.crt", "pki/etcd-ca.crt"]
        .into_iter()
        .enumerate()
    {
        content += &read(sandbox, more);
        fs::write(&file, &content).unwrap();
        // kube-controller-manager reads the file only at its start.
        if round == 0 || runs_upstream(sandbox) {
            restart_same_controllers(sandbox, &[&flag]);
        }
        published(sandbox, "pki/bundle.crt");
    }
}

/// Writes a request straight to etcd, since the API server would give it the present time.
fn store_request(ns: &Namespace, name: &str, age: SignedDuration) {
    let created = format!("{:.0}", Timestamp::now() - age);
    let request = object("PodCertificateRequest", name)
        .with(json!({"apiVersion": REQUESTS_VERSION}))
        .metadata(json!({"namespace": ns.name, "uid": name, "creationTimestamp": created}));
    let pki = ns.sandbox.folder.join("pki");
    ns.sandbox.sh(&format!(
        "cd '{}'; identity=apiserver-etcd-client.pem
        etcdctl --endpoints=https://127.0.0.1:2379 --cacert=etcd-ca.crt --cert=$identity \
        --key=$identity put /registry/podcertificaterequests/{}/{name} '{request}'",
        pki.display(),
        ns.name,
    ));
}

pub fn old_pod_certificate_requests_are_deleted(sandbox: &Sandbox) {
    let ns = &sandbox.namespace();
    let path = format!(
        "/apis/{REQUESTS_VERSION}/namespaces/{}/podcertificaterequests",
        ns.name
    );
    store_request(ns, "young", SignedDuration::from_mins(5));
    store_request(ns, "old", SignedDuration::from_mins(16));
    let requests = sandbox.api.history(&path);
    requests.wait_all("both requests", |all| all.len() == 2);
    // Both programs sweep at their start and then every five minutes. But upstream's first sweep
    // comes before its cache is filled.
    let limit = if runs_upstream(sandbox) {
        DEADLINE + Duration::from_secs(300)
    } else {
        restart_same_controllers(sandbox, &[]);
        DEADLINE
    };
    let left = eventually_within(limit, "a request to go", || {
        Some(sandbox.api.list(&path)).filter(|all| all.len() < 2)
    });
    assert_eq!(Vec::from_iter(left.iter().map(ObjectExt::name)), ["young"]);
}
