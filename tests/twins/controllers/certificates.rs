//! What is compared of a signed certificate.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use x509_parser::pem::parse_x509_pem;

/// All that the certificate allows, and for how many minutes. `encoded` is its PEM in base64.
pub fn describe(encoded: &str) -> Value {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    let certificate = pem.parse_x509().unwrap();
    let validity = certificate.validity();
    let seconds = validity.not_after.timestamp() - validity.not_before.timestamp();
    let mut subject: Vec<_> = certificate
        .subject()
        .to_string()
        .split([',', '+'])
        .map(|it| it.trim().to_owned())
        .collect();
    subject.sort();
    json!({
        "subject": subject,
        "minutes": (seconds + 30) / 60,
        "isAuthority": certificate.is_ca(),
        "usage": certificate.key_usage().unwrap().map(|it| it.value.to_string()),
        "purposes": certificate.extended_key_usage().unwrap().map(|it| format!("{:?}", it.value)),
        "names": certificate.subject_alternative_name().unwrap().map(|it| {
            let mut names: Vec<_> = it.value.general_names.iter().map(ToString::to_string).collect();
            names.sort();
            names
        }),
    })
}
