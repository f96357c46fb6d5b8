//! A signer of pod certificates. openssl does its work, since it knows every type of key.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use crate::harness::*;

pub const SIGNER: &str = "example.com/pods";
/// The soonest that the API server lets a signer have a certificate refreshed.
pub const REFRESH_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// The path of a resource of `certificates.k8s.io`, in the newest version that the server has.
pub fn collection(sandbox: &Sandbox, scope: &str, resource: &str) -> String {
    let paths = ["v1", "v1beta1", "v1alpha1"]
        .map(|version| format!("/apis/certificates.k8s.io/{version}/{scope}{resource}"));
    let is_served = |path: &String| sandbox.api.find(path).is_some();
    paths.into_iter().find(is_served).unwrap()
}

pub fn openssl(args: &str, input: &[u8]) -> String {
    let mut command = Command::new("openssl");
    command.args(args.split(' ')).run_with(input).success() + "\n"
}

/// Makes an authority whose key goes to this file, and returns its certificate.
pub fn new_authority(key_file: &str) -> String {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(
        &format!("req -x509 {key} -subj /CN=ca -keyout {key_file}"),
        b"",
    )
}

pub struct Signer<'a> {
    api: &'a Api,
    collection: String,
    folder: TempDir,
}

impl<'a> Signer<'a> {
    pub fn new(ns: &'a Namespace) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificate = new_authority(&format!("{}/ca.key", folder.path().display()));
        std::fs::write(folder.path().join("ca.crt"), certificate).unwrap();
        let scope = format!("namespaces/{}/", ns.name);
        Self {
            api: &ns.sandbox.api,
            collection: collection(ns.sandbox, &scope, "podcertificaterequests"),
            folder,
        }
    }

    /// A pod's requests that have no answer yet.
    pub fn pending(&self, pod: &str) -> Vec<Value> {
        let mut requests = self.api.list(&self.collection);
        requests.retain(|it| it["spec"]["podName"] == pod && it["status"]["conditions"].is_null());
        requests
    }

    #[track_caller]
    pub fn wait(&self, pod: &str, count: usize) -> Vec<Value> {
        eventually("the pod's requests", || {
            Some(self.pending(pod)).filter(|requests| requests.len() == count)
        })
    }

    /// Returns the certificate.
    pub fn issue(&self, request: &Value) -> String {
        let decode = |field: &Value| BASE64_STANDARD.decode(field.text()).unwrap();
        let key = match request["spec"].get("pkixPublicKey") {
            Some(key) => openssl("pkey -pubin -inform DER", &decode(key)),
            None => {
                let stub = decode(&request["spec"]["stubPKCS10Request"]);
                openssl("req -inform DER -noout -pubkey", &stub)
            }
        };
        let folder = self.folder.path().display();
        let authority = format!("-CA {folder}/ca.crt -CAkey {folder}/ca.key");
        std::fs::write(self.folder.path().join("pod.pub"), key).unwrap();
        let args = format!("x509 -new -subj /CN=pod -days 1 -force_pubkey {folder}/pod.pub");
        let certificate = openssl(&format!("{args} {authority}"), b"");
        let dates = openssl(
            "x509 -noout -dates -dateopt iso_8601",
            certificate.as_bytes(),
        );
        let date = |line: &str| line.split_once('=').unwrap().1.parse().unwrap();
        let dates: Vec<Timestamp> = dates.lines().map(date).collect();
        let status = json!({
            "certificateChain": format!("Text that the pod must not get\n{certificate}"),
            "notBefore": dates[0],
            "beginRefreshAt": dates[0] + REFRESH_AFTER,
            "notAfter": dates[1],
        });
        self.answer(request, "Issued", status);
        certificate
    }

    /// Sets the condition `Issued`, `Denied` or `Failed`, and these other fields of the status.
    pub fn answer(&self, request: &Value, condition: &str, status: Value) {
        let condition = json!({
            "type": condition,
            "status": "True",
            "reason": "Decided",
            "message": "the signer's words",
            "lastTransitionTime": request["metadata"]["creationTimestamp"],
        });
        let status = status.with(json!({"conditions": [condition]}));
        let path = format!("{}/{}/status", self.collection, request.name());
        self.api.patch(&path, &json!({"status": status}));
    }

    pub fn delete(&self, request: &Value) {
        let path = format!("{}/{}", self.collection, request.name());
        block_on(self.api.client.delete(&path, &json!({}))).unwrap();
    }
}
