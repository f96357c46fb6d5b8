//! CertificateSigningRequests, and their approval.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};

use super::*;

pub fn requests() -> Subject {
    Subject::new(Vec::new(), 1, |dice| {
        let name = format!("{NS}-request{}", dice.between(0..=999));
        let answer = dice.pick(&["Approved", "Approved", "Approved", "Approved", "Denied"]);
        let status = json!({"conditions": [{"type": answer, "status": "True", "reason": "Asked"}]});
        let target = named("CertificateSigningRequest", &name);
        vec![
            create(manifest("CertificateSigningRequest", &name).spec(spec(dice))),
            Step::Patch(target, "approval", json!({"status": status})),
        ]
    })
}

/// A request that its signer accepts, but for one odd thing now and then.
fn spec(dice: &Dice) -> Value {
    let (signer, purpose) = dice.pick(&[
        ("kubernetes.io/kube-apiserver-client", "client auth"),
        ("kubernetes.io/kube-apiserver-client-kubelet", "client auth"),
        ("kubernetes.io/kubelet-serving", "server auth"),
        ("kubernetes.io/kubelet-serving", "server auth"),
        ("example.com/signer", "server auth"),
    ]);
    let odd = |usual: &'static str, other| if dice.one_in(8) { other } else { usual };
    let hosts = if (purpose == "server auth") == dice.one_in(8) {
        vec![]
    } else {
        dice.pick(&[
            vec!["node.example.com"],
            vec!["192.0.2.7"],
            vec!["a", "2001:db8::7"],
        ])
    };
    let mut params =
        CertificateParams::new(hosts.into_iter().map(String::from).collect::<Vec<_>>()).unwrap();
    if dice.one_in(8) {
        params.subject_alt_names.push(dice.pick(&[
            SanType::Rfc822Name("node@example.com".try_into().unwrap()),
            SanType::URI("spiffe://example.com/node".try_into().unwrap()),
        ]));
    }
    params.distinguished_name = DistinguishedName::new();
    let subject = &mut params.distinguished_name;
    subject.push(DnType::OrganizationName, odd("system:nodes", "others"));
    subject.push(DnType::CommonName, odd("system:node:one", "someone"));
    let request = params
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap();
    json!({
        "request": BASE64_STANDARD.encode(request.pem().unwrap()),
        "signerName": signer,
        "usages": [
            odd(purpose, "code signing"), odd("digital signature", "signing"),
            dice.maybe_one_of(3, json!(["key encipherment", "key encipherment", "cert sign"])),
        ],
        "expirationSeconds": dice.maybe_one_of(2, json!([600, 3600, 86400, i32::MAX])),
    })
}
