//! A port's serving certificate, from `--tls-cert-file` and `--tls-private-key-file`.

use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_pki::{Reloading, certified_key};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// A serving certificate and its key, which are read again when their files change.
#[derive(Debug)]
pub struct CertificateFiles(Reloading<Arc<CertifiedKey>>);

impl CertificateFiles {
    /// Returns `None`, and logs why, if the files hold no usable certificate and key.
    pub fn open(certificate: PathBuf, key: PathBuf) -> Option<Self> {
        let files = vec![certificate, key];
        let reloading = Reloading::new(files, |pem| certified_key(pem).map(Arc::new));
        reloading.current().map(|_| Self(reloading))
    }
}

impl ResolvesServerCert for CertificateFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.current()
    }
}
