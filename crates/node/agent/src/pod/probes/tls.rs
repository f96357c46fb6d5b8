//! TLS for probes and hooks, which accept any certificate.

use std::sync::{Arc, LazyLock};

use rustls::{
    AlertDescription, DigitallySignedStruct, Error, InvalidMessage, NamedGroup, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{ActiveKeyExchange, SupportedKxGroup},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::error::ProbeError;

pub const HTTP_2: &[u8] = b"h2";

static CONNECTOR: LazyLock<Result<TlsConnector, Error>> = LazyLock::new(|| {
    let mut crypto = plimsoll_pki::crypto();
    crypto.kx_groups.push(&AdvertisedP521);
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(crypto))
        .with_safe_default_protocol_versions()?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(SkipVerification))
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_2.into(), b"http/1.1".into()];
    // Each attempt makes a full handshake, as a new client would.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
});

/// Makes the TLS handshake on `stream`, and offers HTTP/2 and HTTP/1.1.
pub async fn connect(host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, ProbeError> {
    let name = ServerName::try_from(host.to_owned()).map_err(ProbeError::client)?;
    let connected = CONNECTOR
        .clone()
        .map_err(ProbeError::client)?
        .connect(name, stream)
        .await;
    connected.map_err(|error| {
        match error
            .get_ref()
            .and_then(|cause| cause.downcast_ref::<Error>())
        {
            Some(Error::InvalidMessage(InvalidMessage::InvalidContentType)) => ProbeError::NotTls,
            // kubelet knows more ciphers and curves, so this server may well be healthy.
            Some(
                Error::AlertReceived(
                    AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity,
                )
                | Error::PeerIncompatible(_)
                | Error::General(_),
            ) => ProbeError::NoCommonCipher(error),
            _ => ProbeError::transport(error),
        }
    })
}

/// Advertises the curve P-521 without implementing it. Under TLS 1.2, a server uses a P-521
/// certificate only if the client lists that curve. It comes last in the list, so that the key
/// exchange uses another curve.
#[derive(Debug)]
struct AdvertisedP521;

impl SupportedKxGroup for AdvertisedP521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General("keys can't be exchanged on P-521".into()))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

/// Kubernetes defines probes as not checking the server's certificate.
#[derive(Debug)]
struct SkipVerification;

impl ServerCertVerifier for SkipVerification {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        // Signatures aren't checked, so the list can include a scheme that ring can't verify.
        let mut schemes = plimsoll_pki::crypto()
            .signature_verification_algorithms
            .supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
