//! Recognises a caller by its client certificate.

use std::path::Path;
use std::sync::Arc;

use plimsoll_node_certs::Reloading;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::User;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The authorities in `clientCAFile`, as it is now or as it last was when it made sense.
pub(super) struct Authorities(Reloading<Arc<dyn ClientCertVerifier>>);

impl Authorities {
    pub fn new(file: &Path) -> Self {
        Self(Reloading::new(vec![file.into()], |pem| {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(pem) {
                roots.add(certificate?)?;
            }
            let provider = Arc::new(plimsoll_node_certs::crypto());
            Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
        }))
    }

    pub fn identify(&self, leaf: &CertificateDer, intermediates: &[CertificateDer]) -> Result<User, Cause> {
        let verifier = self.0.current().ok_or("clientCAFile holds no authority")?;
        verifier.verify_client_cert(leaf, intermediates, UnixTime::now())?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf)?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().map(|name| name.as_str()).transpose()?;
        let username = name.filter(|name| !name.is_empty()).ok_or("it has no common name")?.into();
        let groups = subject.iter_organization().map(|group| group.as_str().map(Into::into));
        Ok(User { username, groups: groups.collect::<Result<_, _>>()?, ..User::default() })
    }
}
