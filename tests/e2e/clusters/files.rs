//! The API client of our parts, with credentials laid out as other installers do it: the key is in
//! a file of its own, and files are rewritten in place.

use std::fs;
use std::time::Duration;

use plimsoll_api::{Client, ClientOptions};
use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage};

use crate::harness::*;

/// See kubernetes/kubernetes#119483.
#[test]
fn a_client_follows_its_files_and_keeps_the_last_good_ones() {
    let ns = Namespace::shared();
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(ns.sandbox.folder.join(name)).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let trusted = read("pki/ca.crt");
    let hour = Duration::from_secs(3600);
    let authority = Authority::from_pem(&trusted, &read("pki/ca.key")).unwrap();
    let issue = |user| {
        authority
            .issue(
                CertificateSpec {
                    user,
                    group: Some("system:masters"),
                    hosts: &[],
                    usage: CertificateUsage::Client,
                },
                hour,
            )
            .unwrap()
    };
    let [first, second] = ["first", "second"].map(issue);
    let mut config: Value = serde_json::from_str(&read("kubeconfig")).unwrap();
    config["clusters"][0]["cluster"] =
        json!({"server": ns.sandbox.api.client.server(), "certificate-authority": "ca.crt"});
    config["users"][0]["user"] = json!({"client-certificate": "own.crt", "client-key": "own.key"});
    let stranger = Authority::generate("stranger", hour).unwrap();
    for (name, text) in [
        ("config", &*config.to_string()),
        ("own.crt", &first.certificate),
        ("own.key", &first.key),
        ("ca.crt", stranger.certificate()),
    ] {
        write(name, text);
    }
    let client = block_on(Client::connect(
        Some(&folder.path().join("config")),
        ClientOptions::default(),
    ))
    .unwrap();
    let user = || {
        let review = block_on(client.post::<Value>(
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            &json!({}),
        ));
        review.map(|review| review["status"]["userInfo"]["username"].text().to_owned())
    };
    assert!(user().unwrap_err().to_string().contains("UnknownIssuer"));
    write("ca.crt", &format!("{}{trusted}", stranger.certificate()));
    assert_eq!(eventually("the new authority", || user().ok()), "first");
    let maps = Api {
        client: client.clone(),
    }
    .history(&ns.path("configmaps"));

    // The client checks its files once a second.
    let stays = || {
        let began = std::time::Instant::now();
        eventually("two checks of the files", || {
            (user().unwrap() != "first" || began.elapsed().as_secs() >= 2).then_some(())
        });
        block_on(client.reconnect());
        assert_eq!(user().unwrap(), "first");
    };
    write("ca.crt", &trusted[..200]);
    stays();
    write("ca.crt", &trusted);
    write("own.crt", &second.certificate);
    stays();
    write("own.key", &second.key);
    eventually("the new certificate", || {
        (user().unwrap() == "second").then_some(())
    });
    ns.create([object("ConfigMap", "after")]);
    maps.wait("the old watch to go on", |map| map.name() == "after");
}
