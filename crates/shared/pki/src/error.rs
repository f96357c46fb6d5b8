//! What can go wrong with a certificate, a key or their files.

use std::time::Duration;

use rustls::pki_types::pem;
use x509_parser::error::X509Error;

/// The messages don't name the file or the object: the caller adds that.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    Der(#[from] x509_parser::nom::Err<X509Error>),
    #[error(transparent)]
    X509(#[from] X509Error),
    /// A key can't be loaded, can't sign, or doesn't belong to its certificate.
    #[error(transparent)]
    Key(#[from] rustls::Error),
    /// A key or a certificate can't be made, or one of our own can't be read back.
    #[error("certificate or key: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no private key: {0}")]
    NoPrivateKey(pem::Error),
    #[error("the key is not RSA, P-256 or P-384")]
    UnsupportedKey,
    #[error("the request must hold exactly one PEM block")]
    NotOnePemBlock,
    #[error("the subject is malformed")]
    MalformedSubject,
    #[error(transparent)]
    MalformedSignature(yasna::ASN1Error),
    #[error("the usage {0:?} is not supported")]
    UnsupportedUsage(String),
    #[error("a lifetime of {0:?} is out of range")]
    Lifetime(Duration),
    #[error("the authority's certificate has expired")]
    AuthorityExpired,
    #[error("there is no randomness")]
    NoRandomness,
}
