//! A port's own certificate.

use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_pki::{Cause, Reloading, crypto};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// It is read again when its files change.
#[derive(Debug)]
pub struct CertificateFiles(Reloading<Arc<CertifiedKey>>);

impl CertificateFiles {
    /// `None` if they hold no usable certificate and key.
    pub fn open(certificate: PathBuf, key: PathBuf) -> Option<Self> {
        let files = Reloading::new(vec![certificate, key], parse);
        files.current().map(|_| Self(files))
    }
}

impl ResolvesServerCert for CertificateFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.current()
    }
}

pub(crate) fn parse(pem: &[u8]) -> Result<Arc<CertifiedKey>, Cause> {
    let mut chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    // One file may be named as both the certificate's and the key's.
    chain.dedup();
    Ok(Arc::new(CertifiedKey::from_der(
        chain,
        PrivateKeyDer::from_pem_slice(pem)?,
        &crypto(),
    )?))
}
