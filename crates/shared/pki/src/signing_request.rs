//! Reads the PKCS#10 request in a CertificateSigningRequest.

use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{
    FromDer, ParsedCriAttribute, ParsedExtension, X509CertificationRequest,
    X509CertificationRequestInfo,
};

use crate::{Error, certificate, subject};

const PEM_BEGIN: &[u8] = b"-----BEGIN";

/// A PKCS#10 request whose signature has been verified, by us or by the API server.
pub struct SigningRequest {
    pub user: String,
    pub groups: Vec<String>,
    pub uids: Vec<String>,
    /// The DNS names and IP addresses among its alternative names.
    pub hosts: Vec<String>,
    /// The number of its alternative names that are neither, such as URIs.
    pub other_names: usize,
    // These go into the certificate as they are. No other extension of the request does.
    pub(crate) subject_der: Vec<u8>,
    pub(crate) key_der: Vec<u8>,
    pub(crate) alternative_names_der: Option<Vec<u8>>,
}

impl SigningRequest {
    /// Reads a request, and verifies its signature.
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        let request = Self::parse_admitted(pem)?;
        let der = CertificateSigningRequestDer::from_pem_slice(pem)?;
        let (_, parsed) = X509CertificationRequest::from_der(&der)?;
        parsed.verify_signature()?;
        Ok(request)
    }

    /// Reads a request that the API server has admitted, and so has verified. It knows more kinds
    /// of key than we do, such as P-521.
    pub fn parse_admitted(pem: &[u8]) -> Result<Self, Error> {
        // Go skips some malformed blocks that we would read. With several blocks, we might sign
        // another request than the one that was approved.
        let blocks = pem.windows(PEM_BEGIN.len()).filter(|it| *it == PEM_BEGIN);
        if blocks.count() != 1 {
            return Err(Error::NotOnePemBlock);
        }
        let der = CertificateSigningRequestDer::from_pem_slice(pem)?;
        let (_, parsed) = X509CertificationRequest::from_der(&der)?;
        let info = &parsed.certification_request_info;
        yasna::parse_der(info.subject.as_raw(), |der| der.read_der())
            .map_err(|_| Error::MalformedSubject)?;

        let uids = subject::uids(&info.subject).into_iter();
        let mut request = Self {
            uids: uids.collect::<Result<_, _>>()?,
            user: subject::user(&info.subject)?,
            groups: subject::groups(&info.subject)?,
            hosts: Vec::new(),
            other_names: 0,
            subject_der: info.subject.as_raw().into(),
            key_der: info.subject_pki.raw.into(),
            alternative_names_der: None,
        };
        request.read_alternative_names(info);
        Ok(request)
    }

    /// If the request has the extension more than once, the last one counts.
    fn read_alternative_names(&mut self, info: &X509CertificationRequestInfo) {
        for attribute in info.iter_attributes() {
            let ParsedCriAttribute::ExtensionRequest(wanted) = attribute.parsed_attribute() else {
                continue;
            };
            for extension in &wanted.extensions {
                if let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension()
                {
                    self.hosts = certificate::hosts(&names.general_names);
                    self.other_names = names.general_names.len() - self.hosts.len();
                    self.alternative_names_der = Some(extension.value.to_vec());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_block_cannot_hide_in_a_request() {
        let key = rcgen::KeyPair::generate().unwrap();
        let request = rcgen::CertificateParams::default().serialize_request(&key);
        let pem = request.unwrap().pem().unwrap();
        assert!(SigningRequest::parse(pem.as_bytes()).is_ok());
        let hidden = SigningRequest::parse(format!("{}x\n{pem}", pem.trim_end()).as_bytes());
        assert!(matches!(hidden, Err(Error::NotOnePemBlock)));
    }
}
