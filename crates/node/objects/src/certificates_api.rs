//! What trust bundles and pod certificates share: the API group `certificates.k8s.io`, whose
//! version depends on the server's, and its certificates in PEM.

use base64::{Engine, prelude::BASE64_STANDARD};
use plimsoll_api::Client;
use serde::Deserialize;

/// The versions that we can speak, the preferred one first.
const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the API server doesn't serve {0}: see its --runtime-config")]
    NotServed(&'static str),
    #[error(transparent)]
    Request(#[from] plimsoll_api::Error),
}

/// Returns the best version in which the server has `resource`. Nothing is remembered, since an
/// upgrade of the server may remove a version.
pub async fn served_version(
    client: &Client,
    resource: &'static str,
) -> Result<&'static str, DiscoveryError> {
    #[derive(Deserialize)]
    struct ResourceList {
        resources: Option<Vec<Resource>>,
    }
    #[derive(Deserialize)]
    struct Resource {
        name: String,
    }

    for version in VERSIONS {
        let list: Option<ResourceList> = client.get_opt(&version_path(version)).await?;
        let resources = list.and_then(|list| list.resources).unwrap_or_default();
        if resources.iter().any(|served| served.name == resource) {
            return Ok(version);
        }
    }
    Err(DiscoveryError::NotServed(resource))
}

pub fn version_path(version: &str) -> String {
    format!("/apis/certificates.k8s.io/{version}")
}

/// Returns the DER of each certificate in a PEM text, without the blocks' headers.
///
/// It passes over what the API server's validation does: text between blocks, a block that doesn't
/// start a line, and a broken one. Libraries would trust a block that was commented out, or would
/// lose all the blocks for one that is broken.
pub fn decode_certificates(text: &str) -> Vec<Vec<u8>> {
    let mut certificates = Vec::new();
    let mut block: Option<String> = None;
    for line in text.lines().map(str::trim_end) {
        match (line, &mut block) {
            ("-----BEGIN CERTIFICATE-----", _) => block = Some(String::new()),
            ("-----END CERTIFICATE-----", Some(base64)) => {
                certificates.extend(BASE64_STANDARD.decode(base64).ok());
                block = None;
            }
            (_, Some(base64)) if !line.contains(':') => base64.extend(line.split([' ', '\t'])),
            _ => {}
        }
    }
    certificates
}

/// Writes one PEM block, as Go does.
pub fn encode_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

pub fn encode_certificates(certificates: impl IntoIterator<Item = Vec<u8>>) -> String {
    let encode = |der: Vec<u8>| encode_pem("CERTIFICATE", &der);
    certificates.into_iter().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blocks_that_the_api_server_checked_are_taken() {
        let block = |content: &str| encode_pem("CERTIFICATE", content.as_bytes());
        let text = [
            "A comment\n".to_owned(),
            block("first").replace('\n', "\r\n"),
            format!("# {}", block("commented out")),
            block("broken").replacen('\n', "\n!", 1),
            block("second").replacen('\n', "\nHeader: value\n", 1),
        ];
        assert_eq!(
            encode_certificates(decode_certificates(&text.concat())),
            block("first") + &block("second")
        );
    }
}
