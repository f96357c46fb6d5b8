//! The secure port of a control-plane program: `/healthz`, `/livez`, `/readyz` and `/metrics`.

mod flags;
mod gate;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::{Method, StatusCode};
use plimsoll_pki::{Authority, Cause, Request, Usage, crypto};
use rustls::server::ResolvesServerCert;
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsAcceptor;

pub use self::flags::Flags;
use self::gate::Gate;
pub use self::gate::PUBLISHED;
use crate::reply::{Refusal, TEXT, whole};
use crate::{CertificateFiles, certificate, listen, tls};

const SELF_SIGNED_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What the port tells of its program.
pub trait Component: Send + Sync + 'static {
    /// The error says what it waits for.
    fn readiness(&self) -> Result<(), &'static str>;
    /// In Prometheus' text format.
    fn metrics(&self) -> String;
}

/// Serves in the background, on the caller's runtime.
pub async fn serve(flags: &Flags, default_port: u16, component: Arc<dyn Component>) -> Result<(), Cause> {
    let address = SocketAddr::new(flags.bind_address, flags.secure_port.unwrap_or(default_port));
    if address.port() == 0 {
        return Ok(());
    }
    let (acceptor, gate) = (acceptor(flags)?, Arc::new(Gate::new(flags).await?));
    let listener =
        listen::bind(address).map_err(|cause| format!("--secure-port: can't listen on {address}: {cause}"))?;
    let handler = move |chain: listen::Chain, request: crate::reply::Request| {
        let (gate, component, (head, _)) = (gate.clone(), component.clone(), request.into_parts());
        let answer = async move {
            if ![Method::GET, Method::HEAD].contains(&head.method) {
                return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".into()));
            }
            gate.admit(&chain, &head.headers, head.uri.path()).await?;
            match head.uri.path() {
                "/healthz" | "/livez" => Ok(whole(TEXT, "ok")),
                "/readyz" => match component.readiness() {
                    Ok(()) => Ok(whole(TEXT, "ok")),
                    Err(awaited) => Err(Refusal::failed(format!("waiting for {awaited}\n"))),
                },
                "/metrics" => Ok(whole("text/plain; version=0.0.4; charset=utf-8", component.metrics())),
                _ => Err(Refusal::not_found("404 page not found\n")),
            }
        };
        answer.boxed()
    };
    listen::serve_tls(listener, acceptor, Arc::new(handler));
    Ok(())
}

fn acceptor(flags: &Flags) -> Result<TlsAcceptor, Cause> {
    let certificate: Arc<dyn ResolvesServerCert> = match flags
        .tls_cert_file
        .clone()
        .zip(flags.tls_private_key_file.clone())
    {
        Some((certificate, key)) => Arc::new(
            CertificateFiles::open(certificate, key)
                .ok_or("--tls-cert-file and --tls-private-key-file hold no usable certificate and key")?,
        ),
        None => {
            let request =
                Request { user: "localhost", group: None, hosts: &["localhost", "127.0.0.1"], usage: Usage::Server };
            let leaf =
                Authority::generate("localhost-ca", SELF_SIGNED_LIFETIME)?.issue(request, SELF_SIGNED_LIFETIME)?;
            Arc::new(SingleCertAndKey::from(certificate::parse(leaf.bundle().as_bytes())?))
        }
    };
    let mut provider = crypto();
    if !flags.tls_cipher_suites.is_empty() {
        // Go has ChaCha20's suites under two names, one without the hash.
        let listed = |name: &str| flags.tls_cipher_suites.iter().any(|it| name == it || name == format!("{it}_SHA256"));
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(listed));
    }
    let only_newest = flags.tls_min_version.as_deref() == Some("VersionTLS13");
    let versions: &[_] = if only_newest { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
    Ok(tls::acceptor(provider, versions, certificate, true)?)
}
