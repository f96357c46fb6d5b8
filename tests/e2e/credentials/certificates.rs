//! The `podCertificate` source of a projected volume.

use super::{node::Node, signer::*};
use crate::{harness::*, pods::support::*};

/// A pod with a certificate for each of these key types, in the files `/certs/TYPE.*`.
pub fn with_certificates(name: &str, key_types: &[&str]) -> Value {
    let source = |key_type: &&str| {
        json!({"podCertificate": {
            "signerName": SIGNER,
            "keyType": key_type,
            "maxExpirationSeconds": 90_000,
            "credentialBundlePath": format!("{key_type}.pem"),
            "keyPath": format!("{key_type}.key"),
            "certificateChainPath": format!("{key_type}.crt"),
        }})
    };
    let sources = Value::from_iter(key_types.iter().map(source));
    idle_pod(name).volume("certs", json!({"projected": {"sources": sources}}))
}

/// Checks that the files of one source agree, and that openssl describes the key with `words`.
/// Returns the key and the certificate.
#[track_caller]
fn checked_files(node: &Node, pod: &Value, key_type: &str, words: &str) -> (String, String) {
    let file = node.projected_volume(pod, "certs").join(key_type);
    let read = |extension| std::fs::read_to_string(file.with_extension(extension)).unwrap();
    let [bundle, key, certificate] = ["pem", "key", "crt"].map(read);
    assert_eq!(bundle, format!("{key}{certificate}"));
    assert!(key.starts_with("-----BEGIN PRIVATE KEY-----\n"));
    let described = openssl("pkey -pubout -text_pub", key.as_bytes());
    assert_contains(&described, words);
    assert_contains(
        &described,
        &openssl("x509 -noout -pubkey", certificate.as_bytes()),
    );
    (key, certificate)
}

/// Runs a pod with these key types, each given with openssl's words for it. Returns its keys.
#[track_caller]
fn certify(node: &Node, signer: &Signer, name: &str, types: &[(&str, &str)]) -> Vec<String> {
    let key_types = Vec::from_iter(types.iter().map(|(key_type, _)| *key_type));
    let pod = with_certificates(name, &key_types);
    node.ns
        .create([pod.spec(json!({"securityContext": {"runAsUser": 1000}}))]);
    let requests = signer.wait(name, types.len());
    assert_eq!(requests[0]["spec"]["maxExpirationSeconds"], 90_000);
    let waiting = node.ns.pod(name);
    assert_eq!(
        requests[0]["metadata"]["ownerReferences"][0]["uid"],
        waiting.uid()
    );
    assert_eq!(waiting.phase(), "Pending");
    let issued = Vec::from_iter(requests.iter().map(|request| signer.issue(request)));
    let pod = node.ns.ready(name);
    let key = |(key_type, words): &(&str, &str)| {
        let (key, certificate) = checked_files(node, &pod, key_type, words);
        assert!(issued.contains(&certificate));
        key
    };
    types.iter().map(key).collect()
}

pub fn a_pod_starts_with_its_certificates_and_never_without(node: &Node) {
    let signer = Signer::new(node.ns);
    let refused = [("denied", "Denied"), ("failed", "Failed")];
    node.ns
        .create(refused.map(|(pod, _)| with_certificates(pod, &["ED25519"])));
    for (pod, condition) in refused {
        signer.answer(&signer.wait(pod, 1)[0], condition, json!({}));
    }
    let types = [
        ("ECDSAP256", "P-256"),
        ("ECDSAP384", "P-384"),
        ("ECDSAP521", "P-521"),
        ("ED25519", "ED25519"),
    ];
    let keys = certify(node, &signer, "certified", &types);
    let script = "stat -Lc '%a %u' /certs/ED25519.key; stat -fc %T /certs";
    assert_lines(&node.ns.exec("certified", script), &["600 1000", "tmpfs"]);
    // The volume is a file system of its own, so this search leaves it out.
    let secret_line = keys[0].lines().nth(2).unwrap();
    let search = format!("find /var/lib/kubelet -xdev -type f | xargs grep -lF -e {secret_line}");
    assert_eq!(node.sandbox.sh(&format!("{search} || true")), "");
    assert!(!node.sandbox.log("node").contains(secret_line));

    for (pod, _) in refused {
        node.ns.event(pod, "FailedMount", "the signer's words");
        assert_eq!(node.ns.pod(pod).phase(), "Pending");
        assert_eq!(signer.pending(pod).len(), 0);
    }
}

pub fn rsa_keys_are_certified(node: &Node) {
    let types = [("RSA3072", "(3072 bit)"), ("RSA4096", "(4096 bit)")];
    certify(node, &Signer::new(node.ns), "rsa", &types);
}

pub fn a_certificate_is_refreshed_with_a_new_key(node: &Node) {
    let signer = Signer::new(node.ns);
    let began = std::time::Instant::now();
    let old_keys = certify(node, &signer, "refreshed", &[("ECDSAP256", "P-256")]);
    let soonest = REFRESH_AFTER.unsigned_abs();
    let request = eventually_within(soonest * 2, "the next request", || {
        signer.pending("refreshed").pop()
    });
    assert!(began.elapsed().as_secs() + 1 >= soonest.as_secs());
    let pod = node.ns.pod("refreshed");
    let files = || checked_files(node, &pod, "ECDSAP256", "P-256");
    assert_eq!(files().0, old_keys[0]);
    let issued = signer.issue(&request);
    node.touch("refreshed");
    let file = node.projected_volume(&pod, "certs").join("ECDSAP256.crt");
    eventually("the new certificate", || {
        (std::fs::read_to_string(&file).ok()? == issued).then_some(())
    });
    assert_ne!(files().0, old_keys[0]);
}
