//! Who a caller is, and telling that from its client certificate.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_pki::Cause;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub fn is_anonymous(&self) -> bool {
        self.username == "system:anonymous"
    }

    /// With the group that Kubernetes gives to everyone whom it has recognised.
    pub fn authenticated(mut self) -> Self {
        let is_settled =
            |group: &String| group == "system:authenticated" || group == "system:unauthenticated";
        if !self.is_anonymous() && !self.groups.iter().any(is_settled) {
            self.groups.push("system:authenticated".into());
        }
        self
    }
}

/// The authorities whose client certificates are believed.
#[derive(Clone, Debug)]
pub struct Authorities(Arc<dyn ClientCertVerifier>);

impl Authorities {
    pub fn parse(pem: &[u8]) -> Result<Self, Cause> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem) {
            roots.add(certificate?)?;
        }
        let provider = Arc::new(plimsoll_pki::crypto());
        Ok(Self(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
        ))
    }

    pub fn identify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
    ) -> Result<User, Cause> {
        self.0
            .verify_client_cert(leaf, intermediates, UnixTime::now())?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf)?;
        let subject = certificate.subject();
        let name = subject
            .iter_common_name()
            .last()
            .map(|name| name.as_str())
            .transpose()?;
        let username = name
            .filter(|name| !name.is_empty())
            .ok_or("it has no common name")?
            .into();
        let groups = subject
            .iter_organization()
            .map(|group| group.as_str().map(Into::into));
        Ok(User {
            username,
            groups: groups.collect::<Result<_, _>>()?,
            ..User::default()
        })
    }
}
