//! A component's secure port, which serves `/healthz`, `/livez`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::request::Parts;
use http::{Method, StatusCode};
use plimsoll_api::{Client, ClientOptions};
use plimsoll_base::prometheus::{self, Encoder};
use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage, certified_key, crypto};
use rustls::server::ResolvesServerCert;
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsAcceptor;

use super::access::AccessControl;
use super::flags::SecureServingFlags;
use super::metrics::write_process_metrics;
use crate::listen::{self, PeerCertificates};
use crate::reply::{self, HttpError, Request, Response, TEXT};
use crate::{CertificateFiles, tls};

const SELF_SIGNED_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The state that a component reports on its port.
pub trait Component: Send + Sync + 'static {
    /// While the component isn't ready, the error names what it waits for, such as "the Lease".
    fn readiness(&self) -> Result<(), &'static str>;

    /// Writes the component's own metrics. The port adds those of the process.
    fn write_metrics(&self, out: &mut Encoder);
}

/// Why the port can't be opened.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("--tls-cert-file and --tls-private-key-file hold no usable certificate and key")]
    CertificateFiles,
    #[error(transparent)]
    SelfSigning(#[from] plimsoll_pki::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("--{flag}: {error}")]
    Kubeconfig {
        flag: &'static str,
        error: plimsoll_api::Error,
    },
    #[error("--secure-port: can't listen on {address}: {error}")]
    Listen {
        address: SocketAddr,
        error: std::io::Error,
    },
}

/// Opens the port, and serves it in the background on the caller's runtime. With
/// `--secure-port=0`, it does nothing.
pub async fn serve(
    flags: &SecureServingFlags,
    default_port: u16,
    component: Arc<dyn Component>,
) -> Result<(), ServeError> {
    let port = flags.secure_port.unwrap_or(default_port);
    if port == 0 {
        return Ok(());
    }
    let acceptor = acceptor(flags)?;
    let authentication = flags.authentication_kubeconfig.as_deref();
    let authorization = flags.authorization_kubeconfig.as_deref();
    let access = AccessControl::new(
        flags,
        connect("authentication-kubeconfig", authentication).await?,
        connect("authorization-kubeconfig", authorization).await?,
    );
    let address = SocketAddr::new(flags.bind_address, port);
    let listener = listen::bind(address).map_err(|error| ServeError::Listen { address, error })?;

    let server = Arc::new(Server { access, component });
    let handler = move |chain, request: Request| {
        let (head, _body) = request.into_parts();
        server.clone().respond(chain, head).boxed()
    };
    listen::serve_tls(listener, acceptor, Arc::new(handler));
    Ok(())
}

struct Server {
    access: AccessControl,
    component: Arc<dyn Component>,
}

impl Server {
    async fn respond(
        self: Arc<Self>,
        chain: PeerCertificates,
        request: Parts,
    ) -> Result<Response, HttpError> {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            let message = "only GET is served\n".into();
            return Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        self.access.check(&chain, &request).await?;
        match request.uri.path() {
            "/healthz" | "/livez" => Ok(reply::full(TEXT, "ok")),
            "/readyz" => match self.component.readiness() {
                Ok(()) => Ok(reply::full(TEXT, "ok")),
                Err(awaited) => Err(HttpError::failed(format!("waiting for {awaited}\n"))),
            },
            "/metrics" => {
                let mut page = Vec::new();
                let mut out = Encoder::new(&mut page);
                self.component.write_metrics(&mut out);
                write_process_metrics(&mut out);
                Ok(reply::full(prometheus::CONTENT_TYPE, page))
            }
            _ => Err(HttpError::not_found("404 page not found\n")),
        }
    }
}

/// The client for one of the two kubeconfig flags. Without the flag it has the pod's service
/// account, and outside a pod there is none.
async fn connect(
    flag: &'static str,
    kubeconfig: Option<&Path>,
) -> Result<Option<Client>, ServeError> {
    if kubeconfig.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Ok(None);
    }
    match Client::connect(kubeconfig, ClientOptions::default()).await {
        Ok(client) => Ok(Some(client)),
        Err(error) => Err(ServeError::Kubeconfig { flag, error }),
    }
}

fn acceptor(flags: &SecureServingFlags) -> Result<TlsAcceptor, ServeError> {
    let certificate = serving_certificate(flags)?;
    let mut provider = crypto();
    let allowed = &flags.tls_cipher_suites;
    if !allowed.is_empty() {
        // Go has two names for each ChaCha20 suite, one of them without the hash.
        let is_allowed = |name: &str| {
            let mut allowed = allowed.iter();
            allowed.any(|it| name == it || name == format!("{it}_SHA256"))
        };
        provider.cipher_suites.retain(|suite| {
            suite.tls13().is_some() || suite.suite().as_str().is_some_and(is_allowed)
        });
    }
    let versions: &[_] = match flags.tls_min_version.as_deref() {
        Some("VersionTLS13") => &[&rustls::version::TLS13],
        _ => rustls::DEFAULT_VERSIONS,
    };
    Ok(tls::acceptor(provider, versions, certificate, true)?)
}

/// The certificate in the flags' files, or else a self-signed one that is kept only in memory.
fn serving_certificate(
    flags: &SecureServingFlags,
) -> Result<Arc<dyn ResolvesServerCert>, ServeError> {
    if let (Some(certificate), Some(key)) = (&flags.tls_cert_file, &flags.tls_private_key_file) {
        let files = CertificateFiles::open(certificate.clone(), key.clone());
        return Ok(Arc::new(files.ok_or(ServeError::CertificateFiles)?));
    }
    let spec = CertificateSpec {
        user: "localhost",
        group: None,
        hosts: &["localhost", "127.0.0.1"],
        usage: CertificateUsage::Server,
    };
    let authority = Authority::generate("localhost-ca", SELF_SIGNED_LIFETIME)?;
    let issued = authority.issue(spec, SELF_SIGNED_LIFETIME)?;
    let key = certified_key(issued.bundle().as_bytes())?;
    Ok(Arc::new(SingleCertAndKey::from(key)))
}
