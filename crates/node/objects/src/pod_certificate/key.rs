//! Makes the private key of a pod certificate, and the two kinds of proof that the node holds it.

use p384::{
    ecdsa::signature::hazmat::PrehashSigner,
    elliptic_curve::{Generate, common::getrandom::SysRng},
    pkcs8::{EncodePrivateKey, EncodePublicKey},
};
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{
        ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256,
        RSA_PSS_SHA256, RsaEncoding, RsaKeyPair,
    },
};
use yasna::{DERWriter, Tag, models::ObjectIdentifier};

const EC_PUBLIC_KEY: &[u64] = &[1, 2, 840, 10045, 2, 1];
const CURVE_P256: &[u64] = &[1, 2, 840, 10045, 3, 1, 7];
const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];
const SHA256_WITH_RSA: &[u64] = &[1, 2, 840, 113549, 1, 1, 11];
const ED25519: &[u64] = &[1, 3, 101, 112];

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the keyType {0:?} is not supported")]
    UnknownType(String),
    #[error("can't make or use the key: {0}")]
    Failed(String),
}

fn failed(cause: impl ToString) -> KeyError {
    KeyError::Failed(cause.to_string())
}

/// A key pair. It has no `Debug`, so that no log can hold it.
pub struct PodKey {
    /// In PKCS #8.
    pub private_der: Vec<u8>,
    /// As a SubjectPublicKeyInfo.
    pub public_der: Vec<u8>,
    signer: Signer,
}

/// ring signs wherever it can. It has no P-521, and no SHA-256 with P-384.
enum Signer {
    Rsa(RsaKeyPair),
    P256(EcdsaKeyPair),
    P384(p384::ecdsa::SigningKey),
    P521(p521::ecdsa::SigningKey),
    Ed25519(Ed25519KeyPair),
}

impl PodKey {
    /// Makes a key of a projection's `keyType`. It blocks, for seconds in the case of RSA.
    pub fn generate(key_type: &str) -> Result<Self, KeyError> {
        let random = SystemRandom::new();
        match key_type {
            "RSA3072" => Self::generate_rsa(3072),
            "RSA4096" => Self::generate_rsa(4096),
            "ECDSAP256" => {
                let algorithm = &ECDSA_P256_SHA256_ASN1_SIGNING;
                let der = EcdsaKeyPair::generate_pkcs8(algorithm, &random).map_err(failed)?;
                let pair = EcdsaKeyPair::from_pkcs8(algorithm, der.as_ref(), &random);
                let pair = pair.map_err(failed)?;
                Ok(Self {
                    private_der: der.as_ref().into(),
                    public_der: public_key_info(&[EC_PUBLIC_KEY, CURVE_P256], &pair),
                    signer: Signer::P256(pair),
                })
            }
            "ECDSAP384" => {
                let key = p384::SecretKey::try_generate().map_err(failed)?;
                Self::encode(&key, &key.public_key(), Signer::P384((&key).into()))
            }
            "ECDSAP521" => {
                let key = p521::SecretKey::try_generate().map_err(failed)?;
                Self::encode(&key, &key.public_key(), Signer::P521((&key).into()))
            }
            "ED25519" => {
                let seed: [u8; 32] = ring::rand::generate(&random).map_err(failed)?.expose();
                let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(failed)?;
                Ok(Self {
                    private_der: ed25519_pkcs8(&seed),
                    public_der: public_key_info(&[ED25519], &pair),
                    signer: Signer::Ed25519(pair),
                })
            }
            _ => Err(KeyError::UnknownType(key_type.into())),
        }
    }

    fn generate_rsa(bits: usize) -> Result<Self, KeyError> {
        let key = rsa::PrivateKey::new(&mut SysRng, bits).map_err(failed)?;
        let der = key.to_pkcs8_der().map_err(failed)?;
        let pair = RsaKeyPair::from_pkcs8(der.as_bytes()).map_err(failed)?;
        Self::encode(&key, &key.to_public_key(), Signer::Rsa(pair))
    }

    fn encode(
        private: &dyn EncodePrivateKey,
        public: &dyn EncodePublicKey,
        signer: Signer,
    ) -> Result<Self, KeyError> {
        Ok(Self {
            private_der: private.to_pkcs8_der().map_err(failed)?.as_bytes().into(),
            public_der: public.to_public_key_der().map_err(failed)?.into_vec(),
            signer,
        })
    }

    /// Returns a request's `proofOfPossession`, which the API takes until 1.35.
    pub fn proof_of_possession(&self, pod_uid: &str) -> Result<Vec<u8>, KeyError> {
        self.sign(pod_uid.as_bytes(), &RSA_PSS_SHA256)
    }

    /// Returns a request's `stubPKCS10Request`: a signed request with nothing but the public key.
    pub fn stub_request(&self) -> Result<Vec<u8>, KeyError> {
        let content = yasna::construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_u8(0);
                // The subject and the attributes are empty.
                fields.next().write_sequence(|_| {});
                fields.next().write_der(&self.public_der);
                let attributes = fields.next();
                attributes.write_tagged_implicit(Tag::context(0), |der| der.write_set(|_| {}));
            });
        });
        let signature = self.sign(&content, &RSA_PKCS1_SHA256)?;
        Ok(yasna::construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_der(&content);
                match self.signer {
                    Signer::Rsa(_) => fields.next().write_sequence(|algorithm| {
                        write_oid(algorithm.next(), SHA256_WITH_RSA);
                        algorithm.next().write_null();
                    }),
                    Signer::Ed25519(_) => write_algorithm(fields.next(), &[ED25519]),
                    _ => write_algorithm(fields.next(), &[ECDSA_WITH_SHA256]),
                }
                write_bits(fields.next(), &signature);
            });
        }))
    }

    /// Signs the message's SHA-256 or, with Ed25519, the message itself.
    fn sign(&self, message: &[u8], padding: &'static dyn RsaEncoding) -> Result<Vec<u8>, KeyError> {
        let random = SystemRandom::new();
        let hash = digest(&SHA256, message);
        Ok(match &self.signer {
            Signer::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                let signed = pair.sign(padding, &random, message, &mut signature);
                signed.map_err(failed)?;
                signature
            }
            Signer::P256(pair) => pair.sign(&random, message).map_err(failed)?.as_ref().into(),
            Signer::P384(key) => {
                let signed: Result<p384::ecdsa::DerSignature, _> = key.sign_prehash(hash.as_ref());
                signed.map_err(failed)?.as_bytes().into()
            }
            Signer::P521(key) => {
                let signed: Result<p521::ecdsa::DerSignature, _> = key.sign_prehash(hash.as_ref());
                signed.map_err(failed)?.as_bytes().into()
            }
            Signer::Ed25519(pair) => pair.sign(message).as_ref().into(),
        })
    }
}

fn public_key_info(algorithm: &[&[u64]], pair: &impl KeyPair) -> Vec<u8> {
    yasna::construct_der(|der| {
        der.write_sequence(|fields| {
            write_algorithm(fields.next(), algorithm);
            write_bits(fields.next(), pair.public_key().as_ref());
        });
    })
}

/// Writes version 1 of PKCS #8, as kubelet does. ring writes version 2, which OpenSSL 3.0 refuses.
fn ed25519_pkcs8(seed: &[u8]) -> Vec<u8> {
    let seed = yasna::construct_der(|der| der.write_bytes(seed));
    yasna::construct_der(|der| {
        der.write_sequence(|fields| {
            fields.next().write_u8(0);
            write_algorithm(fields.next(), &[ED25519]);
            fields.next().write_bytes(&seed);
        });
    })
}

fn write_algorithm(der: DERWriter<'_>, identifiers: &[&[u64]]) {
    der.write_sequence(|fields| {
        for identifier in identifiers {
            write_oid(fields.next(), identifier);
        }
    });
}

fn write_oid(der: DERWriter<'_>, identifier: &[u64]) {
    der.write_oid(&ObjectIdentifier::from_slice(identifier));
}

fn write_bits(der: DERWriter<'_>, bytes: &[u8]) {
    der.write_bitvec_bytes(bytes, bytes.len().saturating_mul(8));
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;
    use crate::certificates_api::encode_pem;

    /// Returns all that openssl prints.
    fn openssl(args: &str, input: &str) -> String {
        let mut child = Command::new("sh")
            .args(["-c", &format!("openssl {args} 2>&1")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let written = child.stdin.take().unwrap().write_all(input.as_bytes());
        written.unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    }

    /// The end-to-end tests have the API server check the other kind of proof.
    #[test]
    fn openssl_reads_each_key_and_verifies_its_stub_request() {
        for key_type in ["RSA3072", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519"] {
            let key = PodKey::generate(key_type).unwrap();
            let public = encode_pem("PUBLIC KEY", &key.public_der);
            let private = encode_pem("PRIVATE KEY", &key.private_der);
            assert_eq!(openssl("pkey -pubout", &private), public, "{key_type}");
            let request = encode_pem("CERTIFICATE REQUEST", &key.stub_request().unwrap());
            let said = openssl("req -verify -noout -pubkey", &request);
            assert!(said.contains("verify OK"), "{key_type}: {said}");
            assert!(said.contains(&public), "{key_type}: {said}");
        }
    }
}
