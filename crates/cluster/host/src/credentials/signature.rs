//! Signatures by the cluster's authority, for what the control plane says through objects that
//! others can write too.
#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::{CertificateInfo, PrivateKey};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::authorities::CLUSTER;
use crate::layout::{Layout, read};

/// A P-256 public key in DER ends with its point.
const POINT_BYTES: usize = 65;

/// The purpose keeps a signature from being moved to another field, and the first line from passing
/// for a certificate.
fn message(purpose: &str, text: &str) -> String {
    format!("plimsoll\n{purpose}\n{text}")
}

/// It takes the authority's key, which only control-plane nodes have.
pub fn sign(layout: &Layout, purpose: &str, text: &str) -> Result<String> {
    let path = layout.pki(&format!("{CLUSTER}.key"));
    let key = PrivateKey::parse(read(&path)?.as_bytes());
    let signature = key.and_then(|key| key.sign_token(message(purpose, text).as_bytes()));
    Ok(BASE64_STANDARD.encode(signature.map_err(|cause| anyhow!("{path} is damaged: {cause}"))?))
}

pub fn is_genuine(trusted: &[CertificateInfo], purpose: &str, text: &str, signature: &str) -> bool {
    let message = message(purpose, text);
    BASE64_STANDARD.decode(signature).is_ok_and(|signature| {
        trusted
            .iter()
            .any(|authority| is_signed_by(&authority.key, message.as_bytes(), &signature))
    })
}

/// For a P-256 key in DER, and a signature in the form that a JSON Web Token has.
pub fn is_signed_by(public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    public_key.last_chunk::<POINT_BYTES>().is_some_and(|point| {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point)
            .verify(message, signature)
            .is_ok()
    })
}
