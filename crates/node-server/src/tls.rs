//! The TLS configuration of the secure port.

use std::sync::Arc;

use plimsoll_node_config::{Settings, TlsVersion};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme, SupportedCipherSuite};
use tokio_rustls::TlsAcceptor;

use crate::{Error, ServingCertificate};

pub(crate) fn acceptor(settings: &Settings, certificate: &ServingCertificate) -> Result<TlsAcceptor, Error> {
    let mut provider = plimsoll_node_certs::crypto();
    provider.cipher_suites = choose_suites(&provider.cipher_suites, &settings.tls_cipher_suites)?;
    let has_tls12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    let versions: &[_] = match settings.tls_min_version {
        TlsVersion::Tls12 if has_tls12 => &[&TLS13, &TLS12],
        _ => &[&TLS13],
    };
    let verifier = ProofOfKey {
        algorithms: provider.signature_verification_algorithms,
        wanted: settings.authentication.x509.client_ca_file.is_some(),
    };
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(Arc::new(verifier))
        .with_cert_resolver(certificate.resolver());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // Callers keep their connections, so sessions would only hold memory, and hide a renewed certificate.
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// As with kubelet, the list limits TLS 1.2 alone.
fn choose_suites(all: &[SupportedCipherSuite], wanted: &[String]) -> Result<Vec<SupportedCipherSuite>, Error> {
    if wanted.is_empty() {
        return Ok(all.into());
    }
    // kubelet also takes the ChaCha20 suites' names without their hash.
    let is_named = |suite: &SupportedCipherSuite, name: &String| {
        iana_name(suite) == *name || name.ends_with("POLY1305") && iana_name(suite) == format!("{name}_SHA256")
    };
    let unknown: Vec<_> = wanted.iter().filter(|name| !all.iter().any(|suite| is_named(suite, name))).collect();
    if unknown.len() == wanted.len() {
        return Err(Error::CipherSuites(all.iter().map(iana_name).collect::<Vec<_>>().join(", ")));
    }
    if !unknown.is_empty() {
        tracing::warn!("tlsCipherSuites: these are never offered: {unknown:?}");
    }
    let is_kept = |suite: &_| wanted.iter().any(|name| is_named(suite, name)) || suite.tls13().is_some();
    Ok(all.iter().copied().filter(is_kept).collect())
}

/// Checks only that a caller holds the key of the certificate that it shows.
///
/// Whether to trust the certificate is decided for each request, in `auth`: the authorities can change, and a
/// certificate can expire, while a connection stays open.
#[derive(Debug)]
struct ProofOfKey {
    algorithms: WebPkiSupportedAlgorithms,
    wanted: bool,
}

impl ClientCertVerifier for ProofOfKey {
    fn offer_client_auth(&self) -> bool {
        self.wanted
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_tls12(wanted: &[&str]) -> Result<Vec<String>, Error> {
        let wanted: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        let suites = choose_suites(crypto::ring::ALL_CIPHER_SUITES, &wanted)?;
        assert_eq!(suites.iter().filter_map(SupportedCipherSuite::tls13).count(), 3);
        Ok(suites.iter().filter(|suite| suite.tls13().is_none()).map(iana_name).collect())
    }

    #[test]
    fn only_listed_suites_are_offered() {
        let chosen = for_tls12(&["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_RSA_WITH_AES_128_CBC_SHA"]).unwrap();
        assert_eq!(chosen, ["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"]);
        assert!(for_tls12(&["TLS_AES_128_GCM_SHA256"]).unwrap().is_empty());
        assert_eq!(for_tls12(&[]).unwrap().len(), 6);
        assert!(matches!(for_tls12(&["TLS_RSA_WITH_RC4_128_SHA"]), Err(Error::CipherSuites(_))));
    }
}
