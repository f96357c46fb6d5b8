//! Signatures by the cluster's authority. The control plane signs what it publishes in ConfigMaps,
//! because others may be able to write those too.
#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::{CertificateInfo, PrivateKey};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::authorities::{CLUSTER, damaged};
use crate::config::FolderLayout;
use crate::util::read_text;

/// A P-256 public key in DER ends with its curve point, which has this size.
const POINT_BYTES: usize = 65;

/// What is signed. The purpose stops a signature from being reused for another field, and the first
/// line stops the message from passing for a certificate.
fn message(purpose: &str, text: &str) -> String {
    format!("plimsoll\n{purpose}\n{text}")
}

/// Signs with the authority's key, which only control-plane nodes have.
pub fn sign(layout: &FolderLayout, purpose: &str, text: &str) -> Result<String> {
    let path = layout.pki(&format!("{CLUSTER}.key"));
    let key = PrivateKey::parse(read_text(&path)?.as_bytes());
    let signature = key.and_then(|key| key.sign_token(message(purpose, text).as_bytes()));
    let signature = signature.map_err(|cause| damaged(&path, cause))?;
    Ok(BASE64_STANDARD.encode(signature))
}

/// Whether one of the `trusted` authorities signed this text for this purpose.
pub fn is_genuine(trusted: &[CertificateInfo], purpose: &str, text: &str, signature: &str) -> bool {
    let message = message(purpose, text);
    BASE64_STANDARD.decode(signature).is_ok_and(|signature| {
        trusted
            .iter()
            .any(|authority| is_signed_by(&authority.key, message.as_bytes(), &signature))
    })
}

/// Verifies a signature in the form that a JSON Web Token has, with a P-256 key in DER.
pub fn is_signed_by(public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    public_key.last_chunk::<POINT_BYTES>().is_some_and(|point| {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point)
            .verify(message, signature)
            .is_ok()
    })
}
