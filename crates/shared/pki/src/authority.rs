//! Makes certificate authorities, and issues certificates with new keys from them.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::OffsetDateTime;

use crate::subject::UID_ATTRIBUTE;
use crate::{BACKDATE, Error};

/// A certificate authority with its key.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

/// Which end of a TLS connection a certificate may be.
#[derive(Clone, Copy, Debug)]
pub enum CertificateUsage {
    Client,
    Server,
    Both,
}

/// Whom a certificate is for. Kubernetes reads `user` from the common name, and `group` from the
/// organisation.
#[derive(Clone, Copy, Debug)]
pub struct CertificateSpec<'a> {
    pub user: &'a str,
    pub group: Option<&'a str>,
    /// Host names and IP addresses.
    pub hosts: &'a [&'a str],
    pub usage: CertificateUsage,
}

/// An issued certificate and its new key, in PEM.
pub struct IssuedCertificate {
    pub certificate: String,
    pub key: String,
}

/// A PKCS#10 request and the new key that it is for, in PEM.
pub struct NewSigningRequest {
    pub request: String,
    pub key: String,
}

/// A key pair without a certificate, in PEM, for signing service account tokens.
pub struct SigningKey {
    pub private: String,
    pub public: String,
}

/// Makes an ECDSA P-256 key. The API server verifies a client's certificate on every request, and
/// with rcgen's default, P-384, that costs several times as much.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

impl Authority {
    /// Makes a self-signed authority with a new key.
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

    /// The authority's certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// The authority's private key, in PEM.
    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Makes a new key, and a certificate for it.
    pub fn issue(
        &self,
        spec: CertificateSpec,
        lifetime: Duration,
    ) -> Result<IssuedCertificate, Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let mut params = params(spec.user, spec.group, spec.hosts, lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match spec.usage {
            CertificateUsage::Client => vec![ClientAuth],
            CertificateUsage::Server => vec![ServerAuth],
            CertificateUsage::Both => vec![ClientAuth, ServerAuth],
        };
        let key = new_key()?;
        Ok(IssuedCertificate {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl CertificateSpec<'_> {
    /// Makes a new key, and a request for someone else to sign it. Kubernetes will take `uid` for
    /// the holder's UID.
    pub fn to_signing_request(&self, uid: &str) -> Result<NewSigningRequest, Error> {
        let mut params = params(self.user, self.group, self.hosts, Duration::ZERO)?;
        params
            .distinguished_name
            .push(DnType::CustomDnType(UID_ATTRIBUTE.into()), uid);
        let key = new_key()?;
        Ok(NewSigningRequest {
            request: params.serialize_request(&key)?.pem()?,
            key: key.serialize_pem(),
        })
    }
}

impl IssuedCertificate {
    /// The certificate and the key as one file's text. A program that reloads such a file can never
    /// pair a new certificate with an old key.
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

/// The parameters that authorities, certificates and requests have in common.
fn params(
    name: &str,
    group: Option<&str>,
    hosts: &[&str],
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATE;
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
    const SERVER: CertificateSpec = CertificateSpec {
        user: "api",
        group: None,
        hosts: &["api.test", "10.0.0.1"],
        usage: CertificateUsage::Server,
    };

    fn der(pem: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
    }

    fn serves(
        authority: &Authority,
        leaf: &IssuedCertificate,
        host: &str,
        from_now: Duration,
    ) -> bool {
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
                CertificateSpec {
                    usage: CertificateUsage::Client,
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
        let request = CertificateSpec {
            user: "system:node:a",
            group: Some("system:nodes"),
            hosts: &[],
            usage: CertificateUsage::Client,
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
        let leaf = ours.issue(SERVER, HOUR).unwrap();
        let requested = SERVER.to_signing_request("uid").unwrap();
        for key in [
            ours.key(),
            leaf.key,
            requested.key,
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
