//! Signing requests and bootstrap tokens. The node agent's own tests cover the approval of its
//! requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DnType, KeyPair};

use crate::harness::*;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// Creates and approves a signing request. Returns the request once it is signed or has failed, and
/// its key.
fn approved(name: &str, signer: &str, user: &str, hosts: &[&str], usage: &str) -> (Value, String) {
    let sandbox = Sandbox::shared();
    let key = KeyPair::generate().unwrap();
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, user);
    params
        .distinguished_name
        .push(DnType::OrganizationName, "system:nodes");
    let request = BASE64_STANDARD.encode(params.serialize_request(&key).unwrap().pem().unwrap());
    let spec = json!({
        "request": request,
        "signerName": format!("kubernetes.io/{signer}"),
        "usages": ["digital signature", usage],
    });
    sandbox
        .api
        .post(REQUESTS, &json!({"metadata": {"name": name}, "spec": spec}));
    sandbox.kubectl(&["certificate", "approve", name]);
    (
        sandbox.api.wait(REQUESTS, name, "the signer", |it| {
            it.is("Failed") || it["status"]["certificate"].is_string()
        }),
        key.serialize_pem(),
    )
}

#[test]
fn a_signed_certificate_is_accepted_and_a_signer_gives_no_more_than_its_kind() {
    let (signed, key) = approved(
        "visitor",
        "kube-apiserver-client",
        "visitor",
        &[],
        "client auth",
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        [
            BASE64_STANDARD
                .decode(signed["status"]["certificate"].text())
                .unwrap(),
            key.into(),
        ]
        .concat(),
    )
    .unwrap();
    let client = &Sandbox::shared().api.client;
    let visitor = block_on(client.at(&client.server().unwrap())).unwrap();
    block_on(visitor.use_certificate(Some(file.path()))).unwrap();
    let review: Value = block_on(visitor.post(
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        &json!({}),
    ))
    .unwrap();
    assert_eq!(
        [
            &review["status"]["userInfo"]["username"],
            &review["status"]["userInfo"]["groups"][0]
        ],
        ["visitor", "system:nodes"]
    );

    for (name, signer, user, hosts, usage, words) in [
        (
            "no-node",
            "kube-apiserver-client-kubelet",
            "admin",
            &[][..],
            "client auth",
            "the subject must be",
        ),
        (
            "named",
            "kube-apiserver-client-kubelet",
            "system:node:a",
            &["a"],
            "client auth",
            "alternative names",
        ),
        (
            "server",
            "kube-apiserver-client",
            "visitor",
            &["a"],
            "server auth",
            "\"server auth\" is not allowed",
        ),
    ] {
        let (failed, _) = approved(name, signer, user, hosts, usage);
        assert!(
            failed.condition("Failed")["message"].text().contains(words),
            "{failed}"
        );
    }
}

#[test]
fn a_bootstrap_token_signs_the_cluster_info_until_it_expires() {
    let api = &Sandbox::shared().api;
    let maps = "/api/v1/namespaces/kube-public/configmaps";
    let secret = "/api/v1/namespaces/kube-system/secrets";
    api.post(
        maps,
        &object("ConfigMap", "cluster-info").with(json!({"data": {"kubeconfig": "text"}})),
    );
    let token = json!({
        "token-id": "signer",
        "token-secret": "0123456789abcdef",
        "usage-bootstrap-signing": "true",
    });
    api.post(
        secret,
        &object("Secret", "bootstrap-token-signer")
            .with(json!({"type": "bootstrap.kubernetes.io/token", "stringData": token})),
    );
    let info = api.wait(maps, "cluster-info", "the signature", |map| {
        map["data"]["jws-kubeconfig-signer"].is_string()
    });
    let (header, tag) = info["data"]["jws-kubeconfig-signer"]
        .text()
        .split_once("..")
        .unwrap();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"0123456789abcdef");
    ring::hmac::verify(
        &key,
        format!("{header}.dGV4dA").as_bytes(),
        &base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(tag).unwrap(),
    )
    .unwrap();
    api.patch(
        &format!("{secret}/bootstrap-token-signer"),
        &json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}}),
    );
    api.history_of(secret, "bootstrap-token-signer")
        .wait_all("the token to go", <[Value]>::is_empty);
    api.wait(maps, "cluster-info", "the signature to go", |map| {
        map["data"]["jws-kubeconfig-signer"].is_null()
    });
}
