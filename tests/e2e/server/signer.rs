//! Certificates that a test signs itself, to choose their authority or their lifetime.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType, IsCa, Issuer,
    KeyPair,
};

use crate::harness::{ObjectExt, Sandbox, Value, json};

pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: String,
}

impl Signer {
    pub fn of_cluster(sandbox: &Sandbox) -> Self {
        let read =
            |name: &str| std::fs::read_to_string(sandbox.folder.join("pki").join(name)).unwrap();
        let certificate = read("ca.crt");
        let key = KeyPair::from_pem(&read("ca.key")).unwrap();
        Self {
            issuer: Issuer::from_ca_cert_pem(&certificate, key).unwrap(),
            certificate,
        }
    }

    pub fn stranger() -> Self {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self {
            certificate: params.self_signed(&key).unwrap().pem(),
            issuer: Issuer::new(params, key),
        }
    }

    /// Issues a certificate with its key, which is good for a client, and for a server with these
    /// names.
    pub fn issue(&self, user: &str, group: &str, names: &[&str]) -> String {
        let mut params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        params.distinguished_name.push(DnType::CommonName, user);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        let key = KeyPair::generate().unwrap();
        params.signed_by(&key, &self.issuer).unwrap().pem() + &key.serialize_pem()
    }

    /// Approves and issues a CertificateSigningRequest, as the controller manager would. The
    /// certificate expires after `left`.
    ///
    /// A short-lived certificate is backdated to span a minute. A renewal begins at a random point,
    /// as late as 90% of the way, and so has at least six seconds to get through.
    pub fn grant(&self, sandbox: &Sandbox, request: &Value, left: Duration) {
        let pem = BASE64_STANDARD
            .decode(request["spec"]["request"].text())
            .unwrap();
        let mut wanted =
            CertificateSigningRequestParams::from_pem(str::from_utf8(&pem).unwrap()).unwrap();
        let expires = SystemTime::now() + left;
        let starts = expires - left.max(Duration::from_secs(60));
        wanted.params.not_before = starts.into();
        wanted.params.not_after = expires.into();
        let certificate = BASE64_STANDARD.encode(wanted.signed_by(&self.issuer).unwrap().pem());
        approve(sandbox, request);
        let status = json!({"status": {"certificate": certificate}});
        sandbox
            .api
            .patch(&format!("{REQUESTS}/{}/status", request.name()), &status);
    }
}

pub fn approve(sandbox: &Sandbox, request: &Value) {
    let approval = json!({
        "status": {"conditions": [{"type": "Approved", "status": "True", "reason": "Test"}]},
    });
    sandbox.api.patch(
        &format!("{REQUESTS}/{}/approval", request.name()),
        &approval,
    );
}
