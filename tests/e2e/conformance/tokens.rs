//! A pod's token, as a party outside the cluster would verify it.

use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::support::*;
use crate::harness::*;

const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

fn decode(text: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()
}

/// Upstream: OIDC Discovery (ServiceAccountIssuerDiscovery)
///
/// The pod asks the issuer for its keys, as its own service account. busybox can't check a
/// signature, so the test does that with what the pod has printed.
#[test]
fn a_pods_token_is_signed_by_a_key_that_its_issuer_publishes() {
    let ns = Namespace::shared();
    let script = format!(
        r#"set -e; account=/var/run/secrets/kubernetes.io/serviceaccount
        get() {{
            /program get --raw $2 --server $1 --token `cat $account/token` \
                --certificate-authority $account/ca.crt
        }}
        cat /oidc/token; echo
        get {ISSUER} /.well-known/openid-configuration | tee /tmp/issuer; echo
        get `sed -E 's|.*"jwks_uri":"(https://[^/]*)([^"]*)".*|\1 \2|' /tmp/issuer`"#
    );
    let token = json!({"serviceAccountToken": {"path": "token", "audience": "outsider"}});
    let pod = one_shot("app", &script).volume("oidc", json!({"projected": {"sources": [token]}}));
    let kubectl = ns.sandbox.kubectl_command();
    let output = ns.output_of(with_program(pod, Path::new(kubectl.get_program())));
    let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
    let [token, discovery, keys] = lines[..] else {
        panic!("the pod wrote:\n{output}");
    };
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let [discovery, keys] = [discovery, keys].map(|text| parse(text.as_bytes()));

    let (signed, signature) = token.rsplit_once('.').unwrap();
    let (header, claims) = signed.split_once('.').unwrap();
    let [header, claims] = [header, claims].map(|part| parse(&decode(part)));
    assert_eq!(discovery["issuer"], ISSUER);
    assert_eq!(claims["iss"], ISSUER);
    assert_eq!(claims["aud"], json!(["outsider"]));
    assert_eq!(claims["kubernetes.io"]["pod"]["uid"], ns.pod("app").uid());
    assert!(claims["exp"].as_i64().unwrap() > jiff::Timestamp::now().as_second());

    assert_eq!(header["alg"], "ES256");
    let mut keys = keys["keys"].items().iter();
    let key = keys.find(|key| key["kid"] == header["kid"]).unwrap();
    let [x, y] = ["x", "y"].map(|coordinate| decode(key[coordinate].text()));
    let uncompressed_point = [vec![4], x, y].concat();
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, uncompressed_point)
        .verify(signed.as_bytes(), &decode(signature))
        .unwrap();
}
