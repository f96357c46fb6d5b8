//! Signs others' requests with an authority that any tool may have made.
//!
//! It writes the certificate's DER itself, because rcgen would keep only one of a subject's
//! organizations, and those are a user's groups.

mod extensions;

use std::time::Duration;

use rustls::SignatureScheme;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::prelude::{ParsedExtension, X509Certificate};
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::{DERWriter, Tag, construct_der};

use self::extensions::Extension;
use crate::{BACKDATE, Error, PrivateKey, SigningRequest, certificate_pem, crypto};

const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];
const ECDSA_WITH_SHA384: &[u64] = &[1, 2, 840, 10045, 4, 3, 3];
const RSA_WITH_SHA256: &[u64] = &[1, 2, 840, 113549, 1, 1, 11];
/// X.509 counts its versions from zero.
const VERSION_3: u8 = 2;

/// A certificate authority that signs requests.
pub struct Signer {
    certificate: CertificateDer<'static>,
    key: PrivateKey,
}

impl Signer {
    /// Reads the authority's certificate and key from one PEM text.
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        let certificate = CertificateDer::from_pem_slice(pem)?;
        let key = PrivateKey::parse(pem)?;
        key.check_matches(&certificate)?;
        Ok(Self { certificate, key })
    }

    /// Returns the certificate in PEM. `usages` are a CertificateSigningRequest's `spec.usages`.
    /// The certificate expires no later than the authority's own.
    pub fn sign(
        &self,
        request: &SigningRequest,
        usages: &[&str],
        lifetime: Duration,
    ) -> Result<String, Error> {
        let (_, authority) = x509_parser::parse_x509_certificate(&self.certificate)?;
        let signer = self.key.signer()?;
        let now = OffsetDateTime::now_utc().truncate_to_second();
        let whole_seconds = i64::try_from(lifetime.as_secs()).map(time::Duration::seconds);
        let not_after = now
            .saturating_add(whole_seconds.map_err(|_| Error::Lifetime(lifetime))?)
            .min(authority.validity.not_after.to_datetime());
        if not_after <= now {
            return Err(Error::AuthorityExpired);
        }
        let unsigned = TbsCertificate {
            serial: random_serial()?,
            scheme: signer.scheme(),
            issuer_der: authority.subject.as_raw(),
            not_before: now - BACKDATE,
            not_after,
            request,
            extensions: extensions(request, usages, &authority)?,
        };
        let body = unsigned.to_der();
        let signature = signer.sign(&body)?;
        let der = construct_der(|der| {
            der.write_sequence(|fields| {
                fields.next().write_der(&body);
                write_algorithm(fields.next(), signer.scheme());
                fields
                    .next()
                    .write_bitvec_bytes(&signature, 8 * signature.len());
            });
        });
        Ok(certificate_pem(der))
    }
}

fn random_serial() -> Result<[u8; 16], Error> {
    let mut serial = [0; 16];
    let random = crypto().secure_random;
    random.fill(&mut serial).map_err(|_| Error::NoRandomness)?;
    Ok(serial)
}

fn extensions(
    request: &SigningRequest,
    usages: &[&str],
    authority: &X509Certificate,
) -> Result<Vec<Extension>, Error> {
    let mut extensions = Extension::for_usages(usages)?;
    extensions.push(Extension::not_an_authority());
    if let Some(names) = &request.alternative_names_der {
        let is_subject_empty = request.user.is_empty() && request.groups.is_empty();
        extensions.push(Extension::alternative_names(names, is_subject_empty));
    }
    for extension in authority.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            extensions.push(Extension::authority_key_identifier(id.0));
        }
    }
    Ok(extensions)
}

/// The part of a certificate that is "to be signed", as RFC 5280 calls it.
struct TbsCertificate<'a> {
    serial: [u8; 16],
    scheme: SignatureScheme,
    issuer_der: &'a [u8],
    not_before: OffsetDateTime,
    not_after: OffsetDateTime,
    request: &'a SigningRequest,
    extensions: Vec<Extension>,
}

impl TbsCertificate<'_> {
    fn to_der(&self) -> Vec<u8> {
        construct_der(|der| {
            der.write_sequence(|fields| {
                fields
                    .next()
                    .write_tagged(Tag::context(0), |der| der.write_u8(VERSION_3));
                fields.next().write_bigint_bytes(&self.serial, true);
                write_algorithm(fields.next(), self.scheme);
                fields.next().write_der(self.issuer_der);
                fields.next().write_sequence(|validity| {
                    write_time(validity.next(), self.not_before);
                    write_time(validity.next(), self.not_after);
                });
                fields.next().write_der(&self.request.subject_der);
                fields.next().write_der(&self.request.key_der);
                fields.next().write_tagged(Tag::context(3), |der| {
                    der.write_sequence(|all| {
                        for extension in &self.extensions {
                            extension.write(all.next());
                        }
                    })
                });
            });
        })
    }
}

fn write_algorithm(der: DERWriter, scheme: SignatureScheme) {
    let id = match scheme {
        SignatureScheme::ECDSA_NISTP256_SHA256 => ECDSA_WITH_SHA256,
        SignatureScheme::ECDSA_NISTP384_SHA384 => ECDSA_WITH_SHA384,
        _ => RSA_WITH_SHA256,
    };
    der.write_sequence(|fields| {
        fields.next().write_oid(&ObjectIdentifier::from_slice(id));
        // RSA's parameters must be null, and ECDSA's must be absent.
        if id == RSA_WITH_SHA256 {
            fields.next().write_null();
        }
    });
}

/// RFC 5280 asks for the short form until 2049, and for the long form after that.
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
            let key = rcgen::KeyPair::generate_for(curve).unwrap();
            let params = rcgen::CertificateParams::default();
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
                    for number in token.chunks(width) {
                        all.next().write_bigint_bytes(number, true);
                    }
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
}
