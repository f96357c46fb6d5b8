//! What a certificate says of itself.

use std::net::IpAddr;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::extensions::GeneralName;

use crate::Cause;
use crate::authority::UID_ATTRIBUTE;

pub struct Facts {
    pub user: String,
    /// The UID that Kubernetes gives the holder.
    pub uid: Option<String>,
    /// In seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
    /// DNS names and addresses.
    pub hosts: Vec<String>,
    /// The public key, in DER with its algorithm.
    pub key: Vec<u8>,
    der: CertificateDer<'static>,
}

impl Facts {
    /// Of the first certificate in the text.
    pub fn parse(pem: &str) -> Result<Self, Cause> {
        Self::of(
            CertificateDer::from_pem_slice(pem.as_bytes())
                .map_err(|_| "it holds no certificate")?,
        )
    }

    pub fn parse_all(pem: &str) -> Result<Vec<Self>, Cause> {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .map(|der| Self::of(der?))
            .collect()
    }

    pub fn of(der: CertificateDer<'static>) -> Result<Self, Cause> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&der)?;
        let user = parsed
            .subject()
            .iter_common_name()
            .last()
            .map(|name| name.as_str())
            .transpose()?;
        let uid =
            x509_parser::der_parser::Oid::from(&UID_ATTRIBUTE).map_err(|_| "a malformed OID")?;
        let uid = parsed
            .subject()
            .iter_by_oid(&uid)
            .next()
            .and_then(|uid| uid.as_str().ok().map(Into::into));
        let names = parsed
            .subject_alternative_name()?
            .into_iter()
            .flat_map(|names| &names.value.general_names);
        Ok(Self {
            user: user.unwrap_or_default().into(),
            uid,
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
            hosts: names.filter_map(host).collect(),
            key: parsed.public_key().raw.into(),
            der: der.clone(),
        })
    }

    /// The certificate alone, without a key that was beside it.
    pub fn pem(&self) -> String {
        crate::certificate_pem(self.der.to_vec())
    }

    pub fn is_signed_by(&self, authority: &Self) -> bool {
        match [self, authority].map(|facts| x509_parser::parse_x509_certificate(&facts.der)) {
            [Ok((_, own)), Ok((_, authority))] => {
                own.verify_signature(Some(authority.public_key())).is_ok()
            }
            _ => false,
        }
    }
}

pub(crate) fn host(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}
