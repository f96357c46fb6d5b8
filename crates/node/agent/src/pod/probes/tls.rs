//! TLS for probes and hooks, which take any certificate.

use std::sync::{Arc, LazyLock};

use rustls::{
    AlertDescription, DigitallySignedStruct, Error, InvalidMessage, NamedGroup, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{ActiveKeyExchange, SupportedKxGroup},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::Fault;

pub const HTTP_2: &[u8] = b"h2";

static CONNECTOR: LazyLock<Result<TlsConnector, Error>> = LazyLock::new(|| {
    let mut crypto = plimsoll_node_certs::crypto();
    crypto.kx_groups.push(&NamedP521);
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(crypto))
        .with_safe_default_protocol_versions()?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_2.into(), b"http/1.1".into()];
    // Each try makes a whole handshake, as a new client would.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
});

pub async fn connect(host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, Fault> {
    let name = ServerName::try_from(host.to_owned()).map_err(Fault::erred)?;
    let connected = CONNECTOR
        .clone()
        .map_err(Fault::erred)?
        .connect(name, stream)
        .await;
    connected.map_err(|error| {
        match error
            .get_ref()
            .and_then(|cause| cause.downcast_ref::<Error>())
        {
            Some(Error::InvalidMessage(InvalidMessage::InvalidContentType)) => Fault::NotTls,
            // kubelet knows more ciphers and curves, so this server may well be healthy.
            Some(
                Error::AlertReceived(
                    AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity,
                )
                | Error::PeerIncompatible(_)
                | Error::General(_),
            ) => Fault::Erred(format!(
                "the server and this agent may share no TLS cipher or curve: {error}"
            )),
            _ => Fault::failed(error),
        }
    })
}

/// Under TLS 1.2, a server uses a P-521 certificate only if the client names that curve. It comes
/// last in our list, so that the keys are exchanged on another.
#[derive(Debug)]
struct NamedP521;

impl SupportedKxGroup for NamedP521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General("keys can't be exchanged on P-521".into()))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

/// Kubernetes defines probes as not checking the server's certificate.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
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
        // Signatures aren't checked, so they may also be of a kind that we couldn't check.
        let mut schemes = plimsoll_node_certs::crypto()
            .signature_verification_algorithms
            .supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
