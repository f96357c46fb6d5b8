//! Making an authority, and issuing from it.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::OffsetDateTime;

use crate::Error;

/// A peer whose clock is this far behind still accepts a new certificate.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// The attribute of a subject from which Kubernetes reads a user's UID.
pub(crate) const UID_ATTRIBUTE: [u64; 8] = [1, 3, 6, 1, 4, 1, 57683, 2];

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

/// Which end of a TLS connection a certificate may be.
#[derive(Clone, Copy, Debug)]
pub enum Usage {
    Client,
    Server,
    Both,
}

/// Whom a certificate is for. Kubernetes reads `user` from the common name, and `group` from the
/// organisation.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub user: &'a str,
    pub group: Option<&'a str>,
    /// Host names and IP addresses.
    pub hosts: &'a [&'a str],
    pub usage: Usage,
}

/// An issued certificate and its new key, in PEM.
pub struct Leaf {
    pub certificate: String,
    pub key: String,
}

/// A bare key pair in PEM, such as signs service accounts' tokens.
pub struct SigningKey {
    pub private: String,
    pub public: String,
}

/// The API server verifies a client's certificate on every request. With rcgen's default, P-384,
/// that costs several times as much.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

impl Authority {
    pub fn generate(name: &str, lifetime: Duration) -> Result<Self, Error> {
        let mut params = params(name, None, &[], lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .key_usages
            .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let key = new_key()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self {
            issuer: Issuer::new(params, key),
            certificate,
        })
    }

    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
        Ok(Self {
            issuer,
            certificate: certificate.into(),
        })
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn issue(&self, request: Request, lifetime: Duration) -> Result<Leaf, Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let mut params = params(request.user, request.group, request.hosts, lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match request.usage {
            Usage::Client => vec![ClientAuth],
            Usage::Server => vec![ServerAuth],
            Usage::Both => vec![ClientAuth, ServerAuth],
        };
        let key = new_key()?;
        Ok(Leaf {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Request<'_> {
    /// A signing request for a new key, and that key, in PEM. Kubernetes gives the holder `uid` as
    /// its UID.
    pub fn to_signing_request(&self, uid: &str) -> Result<(String, String), Error> {
        let mut params = params(self.user, self.group, self.hosts, Duration::ZERO)?;
        params
            .distinguished_name
            .push(DnType::CustomDnType(UID_ATTRIBUTE.into()), uid);
        let key = new_key()?;
        Ok((params.serialize_request(&key)?.pem()?, key.serialize_pem()))
    }
}

impl Leaf {
    /// Both in one file's text: a program that reloads it can never pair a new certificate with an
    /// old key.
    pub fn bundle(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}

impl SigningKey {
    pub fn generate() -> Result<Self, Error> {
        let key = new_key()?;
        Ok(Self {
            private: key.serialize_pem(),
            public: key.public_key_pem(),
        })
    }
}

fn params(
    name: &str,
    group: Option<&str>,
    hosts: &[&str],
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(
        hosts
            .iter()
            .map(|&host| host.to_owned())
            .collect::<Vec<_>>(),
    )?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let now = OffsetDateTime::now_utc();
    params.not_before = now - CLOCK_SKEW;
    params.not_after = lifetime
        .try_into()
        .ok()
        .and_then(|span| now.checked_add(span))
        .ok_or(Error::Lifetime(lifetime))?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::client::{WebPkiServerVerifier, danger::ServerCertVerifier};
    use rustls::pki_types::{CertificateDer, UnixTime, pem::PemObject};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const SERVER: Request = Request {
        user: "api",
        group: None,
        hosts: &["api.test", "10.0.0.1"],
        usage: Usage::Server,
    };

    fn der(pem: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
    }

    fn serves(authority: &Authority, leaf: &Leaf, host: &str, from_now: Duration) -> bool {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(der(authority.certificate())).unwrap();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crate::crypto().into())
                .build()
                .unwrap();
        let when =
            UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + from_now);
        verifier
            .verify_server_cert(
                &der(&leaf.bundle()),
                &[],
                &host.try_into().unwrap(),
                &[],
                when,
            )
            .is_ok()
    }

    #[test]
    fn a_leaf_is_good_only_for_its_hosts_lifetime_usage_and_authority() {
        let ours = Authority::generate("ours", HOUR * 24).unwrap();
        let leaf = ours.issue(SERVER, HOUR).unwrap();
        assert!(serves(&ours, &leaf, "api.test", Duration::ZERO));
        assert!(serves(&ours, &leaf, "10.0.0.1", Duration::ZERO));
        assert!(!serves(&ours, &leaf, "other.test", Duration::ZERO));
        assert!(!serves(&ours, &leaf, "api.test", HOUR * 2));
        assert!(!serves(
            &Authority::generate("ours", HOUR).unwrap(),
            &leaf,
            "api.test",
            Duration::ZERO
        ));
        let client = ours
            .issue(
                Request {
                    usage: Usage::Client,
                    ..SERVER
                },
                HOUR,
            )
            .unwrap();
        assert!(!serves(&ours, &client, "api.test", Duration::ZERO));
    }

    #[test]
    fn a_reloaded_authority_issues_as_the_original() {
        let original = Authority::generate("ours", HOUR).unwrap();
        let reloaded = Authority::from_pem(original.certificate(), &original.key()).unwrap();
        assert!(serves(
            &original,
            &reloaded.issue(SERVER, HOUR).unwrap(),
            "api.test",
            Duration::ZERO
        ));
    }

    #[test]
    fn user_and_group_are_where_kubernetes_reads_them() {
        let request = Request {
            user: "system:node:a",
            group: Some("system:nodes"),
            hosts: &[],
            usage: Usage::Client,
        };
        let der = der(&Authority::generate("ours", HOUR)
            .unwrap()
            .issue(request, HOUR)
            .unwrap()
            .certificate);
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
        assert_eq!(
            parsed.subject().to_string(),
            "O=system:nodes, CN=system:node:a"
        );
    }

    #[test]
    fn new_keys_are_p256_and_a_p384_authority_still_issues() {
        let algorithm = |pem: &str| KeyPair::from_pem(pem).unwrap().algorithm();
        let ours = Authority::generate("ours", HOUR).unwrap();
        let (leaf, asked) = (
            ours.issue(SERVER, HOUR).unwrap(),
            SERVER.to_signing_request("uid").unwrap(),
        );
        for key in [
            ours.key(),
            leaf.key,
            asked.1,
            SigningKey::generate().unwrap().private,
        ] {
            assert_eq!(algorithm(&key), &PKCS_ECDSA_P256_SHA256);
        }

        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let mut params = params("other", None, &[], HOUR).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let other = Authority::from_pem(
            &params.self_signed(&key).unwrap().pem(),
            &key.serialize_pem(),
        )
        .unwrap();
        assert!(serves(
            &other,
            &other.issue(SERVER, HOUR).unwrap(),
            "api.test",
            Duration::ZERO
        ));
    }

    #[test]
    fn an_endless_lifetime_is_refused() {
        assert!(matches!(
            Authority::generate("ours", Duration::MAX),
            Err(Error::Lifetime(_))
        ));
    }
}
