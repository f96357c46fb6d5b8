//! What the scheduler and the controllers have in common: their flags, their runtime, and their
//! port for health and metrics.

mod election;
mod flags;
mod gate;
mod inert;
mod page;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::{Method, StatusCode};
use plimsoll_pki::{Authority, Cause, Request, Usage, crypto};
use rustls::server::ResolvesServerCert;
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsAcceptor;

pub use self::election::ElectionFlags;
pub use self::flags::Flags;
use self::gate::Gate;
pub use self::gate::PUBLISHED;
pub use self::inert::{Inert, InertFlags};
pub use self::page::Page;
use crate::reply::{Refusal, TEXT, whole};
use crate::{CertificateFiles, certificate, listen, tls};

const SELF_SIGNED_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// With much under way, a program dozes this long before it looks for answers, and so takes them in
/// by the dozen. Waking for each would cost more than all its other work.
const DOZE: Duration = Duration::from_millis(4);

/// One thread, which dozes while `is_busy`.
pub fn runtime(
    is_busy: impl Fn() -> bool + Send + Sync + 'static,
) -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.on_thread_park(move || {
        if is_busy() {
            std::thread::sleep(DOZE);
        }
    });
    let runtime = builder.enable_all().build()?;
    runtime.spawn(plimsoll_base::memory::give_back());
    Ok(runtime)
}

/// Prints the error, if there is one.
pub fn exit(command: &str, result: Result<(), impl std::fmt::Display>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("plimsoll {command}: {error}");
    ExitCode::FAILURE
}

/// What the port tells of its program.
pub trait Component: Send + Sync + 'static {
    /// The error says what it waits for.
    fn readiness(&self) -> Result<(), &'static str>;
    /// In Prometheus' text format.
    fn metrics(&self) -> String;
}

/// Serves in the background, on the caller's runtime.
pub async fn serve(
    flags: &Flags,
    default_port: u16,
    component: Arc<dyn Component>,
) -> Result<(), Cause> {
    let address = SocketAddr::new(
        flags.bind_address,
        flags.secure_port.unwrap_or(default_port),
    );
    if address.port() == 0 {
        return Ok(());
    }
    let (acceptor, gate) = (acceptor(flags)?, Arc::new(Gate::new(flags).await?));
    let listener = listen::bind(address)
        .map_err(|cause| format!("--secure-port: can't listen on {address}: {cause}"))?;
    let handler = move |chain: listen::Chain, request: crate::reply::Request| {
        let (gate, component, (head, _)) = (gate.clone(), component.clone(), request.into_parts());
        let answer = async move {
            if ![Method::GET, Method::HEAD].contains(&head.method) {
                return Err(Refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "only GET is served\n".into(),
                ));
            }
            gate.admit(&chain, &head).await?;
            match head.uri.path() {
                "/healthz" | "/livez" => Ok(whole(TEXT, "ok")),
                "/readyz" => match component.readiness() {
                    Ok(()) => Ok(whole(TEXT, "ok")),
                    Err(awaited) => Err(Refusal::failed(format!("waiting for {awaited}\n"))),
                },
                "/metrics" => Ok(whole(
                    "text/plain; version=0.0.4; charset=utf-8",
                    component.metrics(),
                )),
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
        Some((certificate, key)) => Arc::new(CertificateFiles::open(certificate, key).ok_or(
            "--tls-cert-file and --tls-private-key-file hold no usable certificate and key",
        )?),
        None => {
            let request = Request {
                user: "localhost",
                group: None,
                hosts: &["localhost", "127.0.0.1"],
                usage: Usage::Server,
            };
            let leaf = Authority::generate("localhost-ca", SELF_SIGNED_LIFETIME)?
                .issue(request, SELF_SIGNED_LIFETIME)?;
            Arc::new(SingleCertAndKey::from(certificate::parse(
                leaf.bundle().as_bytes(),
            )?))
        }
    };
    let mut provider = crypto();
    if !flags.tls_cipher_suites.is_empty() {
        // Go has ChaCha20's suites under two names, one without the hash.
        let listed = |name: &str| {
            flags
                .tls_cipher_suites
                .iter()
                .any(|it| name == it || name == format!("{it}_SHA256"))
        };
        provider
            .cipher_suites
            .retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(listed));
    }
    let only_newest = flags.tls_min_version.as_deref() == Some("VersionTLS13");
    let versions: &[_] = if only_newest {
        &[&rustls::version::TLS13]
    } else {
        rustls::DEFAULT_VERSIONS
    };
    Ok(tls::acceptor(provider, versions, certificate, true)?)
}
