//! Reads certificates, and converts between their encodings.

use std::net::IpAddr;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use crate::{Error, crypto, subject};

/// Our certificates are valid from this long before they are made, so that a peer whose clock is
/// behind accepts them.
pub const BACKDATE: Duration = Duration::from_secs(300);

/// The fields of a certificate that we use. Reading one doesn't verify it.
pub struct CertificateInfo {
    /// The common name, which Kubernetes takes for the user's name.
    pub user: String,
    /// The UID that Kubernetes gives the holder.
    pub uid: Option<String>,
    /// The start of its validity, in seconds since 1970.
    pub not_before: i64,
    /// The end of its validity, in seconds since 1970.
    pub not_after: i64,
    /// The DNS names and IP addresses among its alternative names.
    pub hosts: Vec<String>,
    /// The public key, in DER with its algorithm.
    pub key: Vec<u8>,
    der: CertificateDer<'static>,
}

impl CertificateInfo {
    /// Reads the first certificate in a PEM text.
    pub fn parse(pem: &str) -> Result<Self, Error> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes());
        Self::of(der.map_err(|_| Error::NoCertificate)?)
    }

    /// Reads every certificate in a PEM text.
    pub fn parse_all(pem: &str) -> Result<Vec<Self>, Error> {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .map(|der| Self::of(der?))
            .collect()
    }

    /// Reads a certificate in DER.
    pub fn of(der: CertificateDer<'static>) -> Result<Self, Error> {
        let (_, parsed) = parse_x509_certificate(&der)?;
        let first_uid = subject::uids(parsed.subject()).into_iter().next();
        let hosts = match parsed.subject_alternative_name()? {
            Some(names) => hosts(&names.value.general_names),
            None => Vec::new(),
        };
        Ok(Self {
            user: subject::user(parsed.subject())?,
            uid: first_uid.and_then(Result::ok),
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
            hosts,
            key: parsed.public_key().raw.into(),
            der: der.clone(),
        })
    }

    /// This certificate alone, without any key that was in the same text.
    pub fn pem(&self) -> String {
        certificate_pem(self.der.to_vec())
    }

    /// Checks only the signature, and neither the dates nor the names.
    pub fn is_signed_by(&self, authority: &Self) -> bool {
        let Ok((_, own)) = parse_x509_certificate(&self.der) else {
            return false;
        };
        let Ok((_, authority)) = parse_x509_certificate(&authority.der) else {
            return false;
        };
        own.verify_signature(Some(authority.public_key())).is_ok()
    }
}

/// Reads a certificate chain and its key from one PEM text, and checks that they belong together.
pub fn certified_key(pem: &[u8]) -> Result<CertifiedKey, Error> {
    let mut chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    // If one file is named as both the certificate's and the key's, the text holds it twice.
    chain.dedup();
    if chain.is_empty() {
        return Err(Error::NoCertificate);
    }
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(Error::NoPrivateKey)?;
    Ok(CertifiedKey::from_der(chain, key, &crypto())?)
}

/// Encodes a certificate as PEM.
pub fn certificate_pem(der: Vec<u8>) -> String {
    pem::encode_config(
        &pem::Pem::new("CERTIFICATE", der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

/// The DNS names and IP addresses among `names`.
pub(crate) fn hosts(names: &[GeneralName]) -> Vec<String> {
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(v6).ok()?.to_string())
        }
        _ => None,
    };
    names.iter().filter_map(host).collect()
}
