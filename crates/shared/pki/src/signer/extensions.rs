//! The X.509 extensions of a certificate that we sign. RFC 5280, section 4.2.1, defines them.

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag, construct_der};

use crate::Error;

/// Kubernetes' names for the bits of the key usage extension, in the order of the bits.
const KEY_USAGES: [&str; 9] = [
    "digital signature",
    "content commitment",
    "key encipherment",
    "data encipherment",
    "key agreement",
    "cert sign",
    "crl sign",
    "encipher only",
    "decipher only",
];
/// Kubernetes' names for the extended key usages, with their object identifiers.
const PURPOSES: [(&str, &[u64]); 12] = [
    ("any", &[2, 5, 29, 37, 0]),
    ("server auth", &[1, 3, 6, 1, 5, 5, 7, 3, 1]),
    ("client auth", &[1, 3, 6, 1, 5, 5, 7, 3, 2]),
    ("code signing", &[1, 3, 6, 1, 5, 5, 7, 3, 3]),
    ("email protection", &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    ("ipsec end system", &[1, 3, 6, 1, 5, 5, 7, 3, 5]),
    ("ipsec tunnel", &[1, 3, 6, 1, 5, 5, 7, 3, 6]),
    ("ipsec user", &[1, 3, 6, 1, 5, 5, 7, 3, 7]),
    ("timestamping", &[1, 3, 6, 1, 5, 5, 7, 3, 8]),
    ("ocsp signing", &[1, 3, 6, 1, 5, 5, 7, 3, 9]),
    ("microsoft sgc", &[1, 3, 6, 1, 4, 1, 311, 10, 3, 3]),
    ("netscape sgc", &[2, 16, 840, 1, 113730, 4, 1]),
];

/// An extension's number under the object identifier 2.5.29.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Id {
    KeyUsage = 15,
    SubjectAlternativeName = 17,
    BasicConstraints = 19,
    AuthorityKeyIdentifier = 35,
    ExtendedKeyUsage = 37,
}

pub(super) struct Extension {
    id: Id,
    is_critical: bool,
    value: Vec<u8>,
}

impl Extension {
    /// The extensions that grant `usages`, which are a CertificateSigningRequest's `spec.usages`.
    pub fn for_usages(usages: &[&str]) -> Result<Vec<Self>, Error> {
        let usages: Vec<_> = usages.iter().map(|usage| canonical(usage)).collect();
        if let Some(usage) = usages.iter().find(|usage| !is_known(usage)) {
            return Err(Error::UnsupportedUsage((*usage).to_owned()));
        }
        let extensions = [Self::key_usage(&usages), Self::extended_key_usage(&usages)];
        Ok(extensions.into_iter().flatten().collect())
    }

    fn key_usage(usages: &[&str]) -> Option<Self> {
        let mut bits = 0u16;
        for (bit, name) in KEY_USAGES.iter().enumerate() {
            if usages.contains(name) {
                bits |= 0x8000 >> bit;
            }
        }
        if bits == 0 {
            return None;
        }
        // DER leaves out trailing zero bits.
        let length = 16 - bits.trailing_zeros() as usize;
        let bytes = &bits.to_be_bytes()[..length.div_ceil(8)];
        Some(Self {
            id: Id::KeyUsage,
            is_critical: true,
            value: construct_der(|der| der.write_bitvec_bytes(bytes, length)),
        })
    }

    fn extended_key_usage(usages: &[&str]) -> Option<Self> {
        let purposes: Vec<_> = PURPOSES
            .iter()
            .filter(|(name, _)| usages.contains(name))
            .map(|(_, numbers)| ObjectIdentifier::from_slice(numbers))
            .collect();
        if purposes.is_empty() {
            return None;
        }
        let value = construct_der(|der| {
            der.write_sequence(|all| {
                for purpose in &purposes {
                    all.next().write_oid(purpose);
                }
            })
        });
        Some(Self {
            id: Id::ExtendedKeyUsage,
            is_critical: false,
            value,
        })
    }

    /// Says that the certificate is not an authority's.
    pub fn not_an_authority() -> Self {
        Self {
            id: Id::BasicConstraints,
            is_critical: true,
            value: construct_der(|der| der.write_sequence(|_| {})),
        }
    }

    /// The extension must be critical if the subject is empty, since it then names the holder.
    pub fn alternative_names(der: &[u8], is_subject_empty: bool) -> Self {
        Self {
            id: Id::SubjectAlternativeName,
            is_critical: is_subject_empty,
            value: der.to_vec(),
        }
    }

    /// Names the authority's key, so that a verifier finds it among several of the same subject.
    pub fn authority_key_identifier(key_id: &[u8]) -> Self {
        let value = construct_der(|der| {
            der.write_sequence(|fields| {
                let field = fields.next();
                field.write_tagged_implicit(Tag::context(0), |der| der.write_bytes(key_id));
            })
        });
        Self {
            id: Id::AuthorityKeyIdentifier,
            is_critical: false,
            value,
        }
    }

    pub fn write(&self, der: DERWriter) {
        let id = ObjectIdentifier::from_slice(&[2, 5, 29, self.id as u64]);
        der.write_sequence(|extension| {
            extension.next().write_oid(&id);
            if self.is_critical {
                extension.next().write_bool(true);
            }
            extension.next().write_bytes(&self.value);
        });
    }
}

/// Two usages have a second name in the API.
fn canonical(usage: &str) -> &str {
    match usage {
        "signing" => "digital signature",
        "s/mime" => "email protection",
        usage => usage,
    }
}

fn is_known(usage: &str) -> bool {
    KEY_USAGES.contains(&usage) || PURPOSES.iter().any(|(name, _)| *name == usage)
}

#[cfg(test)]
mod tests {
    use x509_parser::extensions::ExtendedKeyUsage;
    use x509_parser::prelude::FromDer;

    use super::*;

    #[test]
    fn every_purpose_that_the_api_server_takes_is_given_once() {
        let usages = [
            "any",
            "s/mime",
            "email protection",
            "microsoft sgc",
            "netscape sgc",
        ];
        let [extension] = &Extension::for_usages(&usages).unwrap()[..] else {
            panic!("expected one extension")
        };
        assert_eq!(extension.id as u64, 37);
        assert!(!extension.is_critical);
        let (_, given) = ExtendedKeyUsage::from_der(&extension.value).unwrap();
        assert!(given.any && given.email_protection && given.other.len() == 2);
    }
}
