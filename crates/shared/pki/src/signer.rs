//! Signing what others ask for, with a key that another tool may have made: RSA or ECDSA, in any of
//! the usual encodings.

use std::sync::Arc;
use std::time::Duration;

use rustls::SignatureScheme::{self, *};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateSigningRequestDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, ParsedExtension, X509CertificationRequest};
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::{DERWriter, Tag, construct_der};

use crate::{Cause, crypto};

/// A certificate is valid from this long before it is made, for a peer whose clock is behind.
pub const BACKDATE: Duration = Duration::from_secs(300);
/// Kubernetes' names for the bits of a key's usage, in their order.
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
/// The same for its purposes, with their object identifiers.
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

pub struct PrivateKey(Arc<dyn SigningKey>);

impl PrivateKey {
    pub fn parse(pem: &[u8]) -> Result<Self, Cause> {
        let key = Self(
            crypto()
                .key_provider
                .load_private_key(PrivateKeyDer::from_pem_slice(pem)?)?,
        );
        key.signer()?;
        Ok(key)
    }

    fn signer(&self) -> Result<Box<dyn rustls::sign::Signer>, Cause> {
        let known = [
            RSA_PKCS1_SHA256,
            ECDSA_NISTP256_SHA256,
            ECDSA_NISTP384_SHA384,
        ];
        Ok(self
            .0
            .choose_scheme(&known)
            .ok_or("the key is not RSA, P-256 or P-384")?)
    }

    /// As a JSON Web Token's header names it.
    pub fn token_algorithm(&self) -> Result<&'static str, Cause> {
        Ok(match self.signer()?.scheme() {
            ECDSA_NISTP256_SHA256 => "ES256",
            ECDSA_NISTP384_SHA384 => "ES384",
            _ => "RS256",
        })
    }

    /// A token has ECDSA's two numbers side by side, where a certificate has them in DER.
    pub fn sign_token(&self, text: &[u8]) -> Result<Vec<u8>, Cause> {
        let signer = self.signer()?;
        let (signature, width) = match signer.scheme() {
            ECDSA_NISTP256_SHA256 => (signer.sign(text)?, 32),
            ECDSA_NISTP384_SHA384 => (signer.sign(text)?, 48),
            _ => return Ok(signer.sign(text)?),
        };
        let numbers = yasna::parse_der(&signature, |der| {
            der.collect_sequence_of(|number| number.read_bigint_bytes())
        });
        let padded = |(number, _): (Vec<u8>, bool)| {
            [vec![0; width], number.clone()]
                .concat()
                .split_off(number.len())
        };
        Ok(numbers
            .map_err(|error| error.to_string())?
            .into_iter()
            .flat_map(padded)
            .collect())
    }
}

/// A PKCS#10 request whose signature holds.
pub struct SigningRequest {
    pub user: String,
    pub groups: Vec<String>,
    pub uids: Vec<String>,
    /// Its alternative names that are DNS names or addresses, and how many are anything else.
    pub hosts: Vec<String>,
    pub other_names: usize,
    /// In DER, since they go into the certificate as they are. No other extension of the request
    /// does.
    subject: Vec<u8>,
    key: Vec<u8>,
    names: Option<Vec<u8>>,
}

impl SigningRequest {
    pub fn parse(pem: &[u8]) -> Result<Self, Cause> {
        let request = Self::parse_admitted(pem)?;
        X509CertificationRequest::from_der(&CertificateSigningRequestDer::from_pem_slice(pem)?)?
            .1
            .verify_signature()?;
        Ok(request)
    }

    /// For the request in a CertificateSigningRequest, whose signature the API server has checked.
    /// It knows more kinds of key than we do, such as P-521.
    pub fn parse_admitted(pem: &[u8]) -> Result<Self, Cause> {
        // Go skips some malformed blocks that we would read, and then what was approved wouldn't be
        // what is signed.
        if pem
            .windows(10)
            .filter(|window| window == b"-----BEGIN")
            .count()
            != 1
        {
            return Err("the request must hold exactly one PEM block".into());
        }
        let der = CertificateSigningRequestDer::from_pem_slice(pem)?;
        let (_, request) = X509CertificationRequest::from_der(&der)?;
        let info = &request.certification_request_info;
        yasna::parse_der(info.subject.as_raw(), |der| der.read_der())
            .map_err(|_| "the subject is malformed")?;
        let (mut hosts, mut other_names, mut names) = (Vec::new(), 0, None);
        for attribute in info.iter_attributes() {
            let x509_parser::prelude::ParsedCriAttribute::ExtensionRequest(wanted) =
                attribute.parsed_attribute()
            else {
                continue;
            };
            for extension in &wanted.extensions {
                let ParsedExtension::SubjectAlternativeName(listed) = extension.parsed_extension()
                else {
                    continue;
                };
                hosts = listed
                    .general_names
                    .iter()
                    .filter_map(crate::facts::host)
                    .collect();
                (other_names, names) = (
                    listed.general_names.len() - hosts.len(),
                    Some(extension.value.to_vec()),
                );
            }
        }
        let uid = x509_parser::der_parser::Oid::from(&crate::authority::UID_ATTRIBUTE)
            .map_err(|_| "a malformed OID")?;
        let uids = info
            .subject
            .iter_by_oid(&uid)
            .map(|uid| uid.as_str().map(Into::into));
        Ok(Self {
            uids: uids.collect::<Result<_, _>>()?,
            user: info
                .subject
                .iter_common_name()
                .last()
                .map(|name| name.as_str())
                .transpose()?
                .unwrap_or_default()
                .into(),
            groups: info
                .subject
                .iter_organization()
                .map(|group| group.as_str().map(Into::into))
                .collect::<Result<_, _>>()?,
            hosts,
            other_names,
            subject: info.subject.as_raw().into(),
            key: info.subject_pki.raw.into(),
            names,
        })
    }
}

/// An authority that signs requests. It writes the certificate itself, because rcgen would keep
/// only one of a subject's organizations, which are a user's groups.
pub struct Signer {
    certificate: CertificateDer<'static>,
    key: PrivateKey,
}

impl Signer {
    /// From a text that holds both.
    pub fn parse(pem: &[u8]) -> Result<Self, Cause> {
        let (certificate, key) = (
            CertificateDer::from_pem_slice(pem)?,
            PrivateKey::parse(pem)?,
        );
        CertifiedKey::new(vec![certificate.clone()], key.0.clone()).keys_match()?;
        Ok(Self { certificate, key })
    }

    /// Returns PEM. `usages` are in Kubernetes' words. The certificate ends no later than the
    /// authority's own.
    pub fn sign(
        &self,
        request: &SigningRequest,
        usages: &[&str],
        life: Duration,
    ) -> Result<String, Cause> {
        let ((_, own), signer) = (
            x509_parser::parse_x509_certificate(&self.certificate)?,
            self.key.signer()?,
        );
        let now = OffsetDateTime::now_utc().replace_nanosecond(0)?;
        let end = now
            .saturating_add(Duration::from_secs(life.as_secs()).try_into()?)
            .min(own.validity.not_after.to_datetime());
        if end <= now {
            return Err("the authority's certificate has expired".into());
        }
        let mut serial = [0; 16];
        crypto()
            .secure_random
            .fill(&mut serial)
            .map_err(|_| "there is no randomness")?;
        let mut extensions = usage_extensions(usages)?;
        extensions.push((19, true, construct_der(|der| der.write_sequence(|_| {}))));
        extensions.extend(request.names.clone().map(|names| {
            (
                17,
                request.user.is_empty() && request.groups.is_empty(),
                names,
            )
        }));
        for extension in own.extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                let by_id = |der: DERWriter| {
                    der.write_sequence(|it| {
                        it.next()
                            .write_tagged_implicit(Tag::context(0), |der| der.write_bytes(id.0))
                    })
                };
                extensions.push((35, false, construct_der(by_id)));
            }
        }
        let body = construct_der(|der| {
            der.write_sequence(|body| {
                body.next()
                    .write_tagged(Tag::context(0), |version| version.write_u8(2));
                body.next().write_bigint_bytes(&serial, true);
                write_algorithm(body.next(), signer.scheme());
                body.next().write_der(own.subject.as_raw());
                body.next().write_sequence(|span| {
                    [now - BACKDATE, end]
                        .into_iter()
                        .for_each(|time| write_time(span.next(), time))
                });
                body.next().write_der(&request.subject);
                body.next().write_der(&request.key);
                body.next().write_tagged(Tag::context(3), |der| {
                    der.write_sequence(|all| {
                        extensions
                            .iter()
                            .for_each(|it| write_extension(all.next(), it))
                    })
                });
            });
        });
        let signature = signer.sign(&body)?;
        let whole = construct_der(|der| {
            der.write_sequence(|whole| {
                whole.next().write_der(&body);
                write_algorithm(whole.next(), signer.scheme());
                whole
                    .next()
                    .write_bitvec_bytes(&signature, 8 * signature.len());
            });
        });
        Ok(certificate_pem(whole))
    }
}

pub fn certificate_pem(der: Vec<u8>) -> String {
    pem::encode_config(
        &pem::Pem::new("CERTIFICATE", der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

/// Its number under 2.5.29, whether it is critical, and its value.
type Extension = (u64, bool, Vec<u8>);

fn usage_extensions(usages: &[&str]) -> Result<Vec<Extension>, Cause> {
    let usages = usages.iter().map(|usage| match *usage {
        "signing" => "digital signature",
        "s/mime" => "email protection",
        usage => usage,
    });
    let usages: Vec<_> = usages.collect();
    let is_known = |usage: &str| {
        KEY_USAGES.contains(&usage) || PURPOSES.iter().any(|(name, _)| *name == usage)
    };
    if let Some(usage) = usages.iter().find(|usage| !is_known(usage)) {
        return Err(format!("the usage {usage:?} is not supported").into());
    }
    let bits = (0..)
        .zip(KEY_USAGES)
        .filter(|(_, name)| usages.contains(name));
    let bits = bits.fold(0u16, |bits, (bit, _)| bits | (0x8000 >> bit));
    let purposes = PURPOSES.iter().filter(|(name, _)| usages.contains(name));
    let purposes: Vec<_> = purposes
        .map(|(_, numbers)| ObjectIdentifier::from_slice(numbers))
        .collect();
    let length = 16 - bits.trailing_zeros() as usize;
    let usage = construct_der(|der| {
        der.write_bitvec_bytes(&bits.to_be_bytes()[..length.div_ceil(8)], length)
    });
    let purpose = construct_der(|der| {
        der.write_sequence(|all| purposes.iter().for_each(|oid| all.next().write_oid(oid)))
    });
    Ok([
        (bits != 0).then_some((15, true, usage)),
        (!purposes.is_empty()).then_some((37, false, purpose)),
    ]
    .into_iter()
    .flatten()
    .collect())
}

fn write_extension(der: DERWriter, (number, is_critical, value): &Extension) {
    der.write_sequence(|extension| {
        extension
            .next()
            .write_oid(&ObjectIdentifier::from_slice(&[2, 5, 29, *number]));
        if *is_critical {
            extension.next().write_bool(true);
        }
        extension.next().write_bytes(value);
    });
}

fn write_algorithm(der: DERWriter, scheme: SignatureScheme) {
    der.write_sequence(|algorithm| match scheme {
        ECDSA_NISTP256_SHA256 => algorithm
            .next()
            .write_oid(&ObjectIdentifier::from_slice(&[1, 2, 840, 10045, 4, 3, 2])),
        ECDSA_NISTP384_SHA384 => algorithm
            .next()
            .write_oid(&ObjectIdentifier::from_slice(&[1, 2, 840, 10045, 4, 3, 3])),
        _ => {
            algorithm.next().write_oid(&ObjectIdentifier::from_slice(&[
                1, 2, 840, 113549, 1, 1, 11,
            ]));
            algorithm.next().write_null();
        }
    });
}

fn write_time(der: DERWriter, time: OffsetDateTime) {
    match UTCTime::from_datetime_opt(time) {
        Some(short) => der.write_utctime(&short),
        None => der.write_generalized_time(&GeneralizedTime::from_datetime(time)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_curves_sign_certificates_and_tokens() {
        let curves = [
            (&rcgen::PKCS_ECDSA_P256_SHA256, "ES256", 32),
            (&rcgen::PKCS_ECDSA_P384_SHA384, "ES384", 48),
        ];
        for (curve, name, width) in curves {
            let (key, params) = (
                rcgen::KeyPair::generate_for(curve).unwrap(),
                rcgen::CertificateParams::default(),
            );
            let own = params.self_signed(&key).unwrap();
            let signer = Signer::parse((own.pem() + &key.serialize_pem()).as_bytes()).unwrap();
            let (_, own) = x509_parser::parse_x509_certificate(own.der()).unwrap();

            let request = params
                .serialize_request(&crate::new_key().unwrap())
                .unwrap()
                .pem()
                .unwrap();
            let request = SigningRequest::parse(request.as_bytes()).unwrap();
            let issued = signer
                .sign(&request, &["client auth"], Duration::from_secs(60))
                .unwrap();
            let issued = CertificateDer::from_pem_slice(issued.as_bytes()).unwrap();
            let (_, issued) = x509_parser::parse_x509_certificate(&issued).unwrap();
            issued.verify_signature(Some(own.public_key())).unwrap();

            let token = signer.key.sign_token(b"claims").unwrap();
            assert_eq!(
                (signer.key.token_algorithm().unwrap(), token.len()),
                (name, 2 * width)
            );
            let numbers = construct_der(|der| {
                der.write_sequence(|all| {
                    token
                        .chunks(width)
                        .for_each(|it| all.next().write_bigint_bytes(it, true))
                });
            });
            let numbers = x509_parser::asn1_rs::BitString::new(0, &numbers);
            x509_parser::verify::verify_signature(
                own.public_key(),
                &own.signature_algorithm,
                &numbers,
                b"claims",
            )
            .unwrap();
        }
    }

    #[test]
    fn every_purpose_that_the_api_server_takes_is_given_once() {
        let usages = [
            "any",
            "s/mime",
            "email protection",
            "microsoft sgc",
            "netscape sgc",
        ];
        let [(37, false, value)] = &usage_extensions(&usages).unwrap()[..] else {
            panic!("one extension")
        };
        let (_, given) = x509_parser::extensions::ExtendedKeyUsage::from_der(value).unwrap();
        assert!(given.any && given.email_protection && given.other.len() == 2);
    }

    #[test]
    fn a_second_block_cannot_hide_in_a_request() {
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = rcgen::CertificateParams::default()
            .serialize_request(&key)
            .unwrap()
            .pem()
            .unwrap();
        assert!(SigningRequest::parse(pem.as_bytes()).is_ok());
        let hidden = SigningRequest::parse(format!("{}x\n{pem}", pem.trim_end()).as_bytes());
        assert!(hidden.is_err_and(|cause| cause.to_string().contains("exactly one")));
    }
}
