//! A private key that another tool may have made: RSA or ECDSA, in any of the usual encodings.

use std::sync::Arc;

use rustls::SignatureScheme::{ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, RSA_PKCS1_SHA256};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey};

use crate::{Error, crypto};

/// A key that signs certificates or service account tokens.
pub struct PrivateKey(Arc<dyn SigningKey>);

impl PrivateKey {
    /// Reads the first key in a PEM text, and refuses one of a kind that we can't sign with.
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        let der = PrivateKeyDer::from_pem_slice(pem)?;
        let key = Self(crypto().key_provider.load_private_key(der)?);
        key.signer()?;
        Ok(key)
    }

    /// The `alg` of a JSON Web Token that this key signs.
    pub fn token_algorithm(&self) -> Result<&'static str, Error> {
        Ok(match self.signer()?.scheme() {
            ECDSA_NISTP256_SHA256 => "ES256",
            ECDSA_NISTP384_SHA384 => "ES384",
            _ => "RS256",
        })
    }

    /// Returns the signature of a JSON Web Token's header and claims.
    pub fn sign_token(&self, text: &[u8]) -> Result<Vec<u8>, Error> {
        let signer = self.signer()?;
        let signature = signer.sign(text)?;
        match signer.scheme() {
            ECDSA_NISTP256_SHA256 => to_fixed_width(&signature, 32),
            ECDSA_NISTP384_SHA384 => to_fixed_width(&signature, 48),
            _ => Ok(signature),
        }
    }

    pub(crate) fn signer(&self) -> Result<Box<dyn Signer>, Error> {
        let schemes = [
            RSA_PKCS1_SHA256,
            ECDSA_NISTP256_SHA256,
            ECDSA_NISTP384_SHA384,
        ];
        self.0.choose_scheme(&schemes).ok_or(Error::UnsupportedKey)
    }

    /// Fails unless the certificate is for this key.
    pub(crate) fn check_matches(&self, certificate: &CertificateDer<'static>) -> Result<(), Error> {
        Ok(CertifiedKey::new(vec![certificate.clone()], self.0.clone()).keys_match()?)
    }
}

/// An ECDSA signature is two numbers. rustls gives them in DER, and a token has them side by side,
/// each of exactly `width` bytes.
fn to_fixed_width(signature: &[u8], width: usize) -> Result<Vec<u8>, Error> {
    let numbers = yasna::parse_der(signature, |der| {
        der.collect_sequence_of(|number| number.read_bigint_bytes())
    });
    let mut fixed = Vec::with_capacity(2 * width);
    for (bytes, _is_positive) in numbers.map_err(Error::MalformedSignature)? {
        // DER drops leading zeros, and adds one if the highest bit is set.
        let digits = &bytes[bytes.len().saturating_sub(width)..];
        fixed.resize(fixed.len() + width - digits.len(), 0);
        fixed.extend_from_slice(digits);
    }
    Ok(fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_are_padded_and_a_sign_byte_is_dropped() {
        let signature = [0x30, 8, 2, 1, 7, 2, 3, 0, 0x80, 1];
        assert_eq!(to_fixed_width(&signature, 2).unwrap(), [0, 7, 0x80, 1]);
    }
}
