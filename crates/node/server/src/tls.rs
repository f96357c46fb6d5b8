//! The TLS configuration of the secure port.

use plimsoll_node_certs::ServingCertificate;
use plimsoll_node_config::{NodeSettings, TlsVersion};
use rustls::SupportedCipherSuite;
use rustls::version::{TLS12, TLS13};
use tokio_rustls::TlsAcceptor;

use crate::Error;

pub(crate) fn acceptor(
    settings: &NodeSettings,
    certificate: &ServingCertificate,
) -> Result<TlsAcceptor, Error> {
    let mut provider = plimsoll_pki::crypto();
    provider.cipher_suites = choose_suites(&provider.cipher_suites, &settings.tls_cipher_suites)?;
    let has_tls12 = provider
        .cipher_suites
        .iter()
        .any(|suite| suite.tls13().is_none());
    let versions: &[_] = match settings.tls_min_version {
        TlsVersion::Tls12 if has_tls12 => &[&TLS13, &TLS12],
        _ => &[&TLS13],
    };
    let ask_for_certificate = settings.authentication.x509.client_ca_file.is_some();
    Ok(plimsoll_serving::tls::acceptor(
        provider,
        versions,
        certificate.resolver(),
        ask_for_certificate,
    )?)
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite
        .suite()
        .as_str()
        .unwrap_or_default()
        .replace("TLS13_", "TLS_")
}

/// Picks the suites that `tlsCipherSuites` names. As in kubelet, the list restricts only TLS 1.2.
fn choose_suites(
    all: &[SupportedCipherSuite],
    wanted: &[String],
) -> Result<Vec<SupportedCipherSuite>, Error> {
    if wanted.is_empty() {
        return Ok(all.into());
    }
    // kubelet also accepts the ChaCha20 suites' names without their hash.
    let is_named = |suite: &SupportedCipherSuite, name: &String| {
        iana_name(suite) == *name
            || name.ends_with("POLY1305") && iana_name(suite) == format!("{name}_SHA256")
    };
    let unknown: Vec<_> = wanted
        .iter()
        .filter(|name| !all.iter().any(|suite| is_named(suite, name)))
        .collect();
    if unknown.len() == wanted.len() {
        return Err(Error::CipherSuites(
            all.iter().map(iana_name).collect::<Vec<_>>().join(", "),
        ));
    }
    if !unknown.is_empty() {
        tracing::warn!("tlsCipherSuites: these are never offered: {unknown:?}");
    }
    let is_kept =
        |suite: &_| wanted.iter().any(|name| is_named(suite, name)) || suite.tls13().is_some();
    Ok(all.iter().copied().filter(is_kept).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_tls12(wanted: &[&str]) -> Result<Vec<String>, Error> {
        let wanted: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        let suites = choose_suites(rustls::crypto::ring::ALL_CIPHER_SUITES, &wanted)?;
        assert_eq!(
            suites
                .iter()
                .filter_map(SupportedCipherSuite::tls13)
                .count(),
            3
        );
        Ok(suites
            .iter()
            .filter(|suite| suite.tls13().is_none())
            .map(iana_name)
            .collect())
    }

    #[test]
    fn only_listed_suites_are_offered() {
        let chosen = for_tls12(&[
            "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
            "TLS_RSA_WITH_AES_128_CBC_SHA",
        ])
        .unwrap();
        assert_eq!(chosen, ["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"]);
        assert!(for_tls12(&["TLS_AES_128_GCM_SHA256"]).unwrap().is_empty());
        assert_eq!(for_tls12(&[]).unwrap().len(), 6);
        assert!(matches!(
            for_tls12(&["TLS_RSA_WITH_RC4_128_SHA"]),
            Err(Error::CipherSuites(_))
        ));
    }
}
