//! Authenticates a user by a client certificate.

use std::sync::Arc;

use plimsoll_pki::subject;
use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use x509_parser::error::X509Error;

use crate::UserInfo;

/// Why a bundle of authorities can't be used, or why a client's certificate is refused.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    EmptyBundle(#[from] VerifierBuilderError),
    /// The certificate is malformed, has expired, or has an issuer that we don't trust.
    #[error(transparent)]
    Invalid(#[from] rustls::Error),
    #[error(transparent)]
    Der(#[from] x509_parser::nom::Err<X509Error>),
    #[error(transparent)]
    Subject(#[from] X509Error),
    #[error("it has no common name")]
    NoCommonName,
    #[error("no authority for clients is known")]
    NoAuthority,
}

/// The certificate authorities whose client certificates we trust, as in `--client-ca-file`.
#[derive(Clone, Debug)]
pub struct ClientCas(Arc<dyn ClientCertVerifier>);

impl ClientCas {
    /// Reads a PEM bundle, which must hold at least one certificate.
    pub fn parse(pem: &[u8]) -> Result<Self, CertificateError> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem) {
            roots.add(certificate?)?;
        }
        let provider = Arc::new(plimsoll_pki::crypto());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        Ok(Self(verifier.build()?))
    }

    /// Verifies a client's certificate as of now, and returns the user in its subject.
    pub fn authenticate(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
    ) -> Result<UserInfo, CertificateError> {
        self.0
            .verify_client_cert(leaf, intermediates, UnixTime::now())?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf)?;
        let username = subject::user(certificate.subject())?;
        if username.is_empty() {
            return Err(CertificateError::NoCommonName);
        }
        Ok(UserInfo {
            username,
            groups: subject::groups(certificate.subject())?,
            ..UserInfo::default()
        })
    }
}
