//! The `metrics.k8s.io/v1beta1` server, which answers the API server's aggregation layer.

mod answer;
mod discovery;
mod front_proxy;
mod nodes;
mod resources;
mod route;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use plimsoll_api::{Client, ClientOptions};
use plimsoll_pki::crypto;
use plimsoll_serving::review::AccessReviews;
use plimsoll_serving::{CertificateFiles, listen, tls};

use self::front_proxy::FrontProxy;
use self::nodes::Nodes;

const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "v1beta1";
const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";
/// How long the answer to a SubjectAccessReview holds.
const VERDICT_LIFETIME: Duration = Duration::from_secs(10);

/// Serve metrics.k8s.io, for kubectl top and autoscalers
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Its identity, towards both the API server and the nodes [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The format of the log: text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: plimsoll_base::logging::Format,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// Where to serve
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10261")]
    pub listen: SocketAddr,
    /// The serving certificate, for SERVICE.NAMESPACE.svc. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub tls_cert_file: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    pub tls_private_key_file: PathBuf,
    /// Believe only a front proxy of these authorities, whichever others the cluster publishes
    #[arg(long, value_name = "FILE")]
    pub requestheader_client_ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error("--tls-cert-file and --tls-private-key-file hold no usable certificate and key")]
    Certificate,
    #[error("can't set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("--listen: can't listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(transparent)]
    Runtime(#[from] std::io::Error),
}

struct Server {
    client: Client,
    front_proxy: FrontProxy,
    access: AccessReviews,
    nodes: Nodes,
}

pub fn run(args: Args) -> ExitCode {
    let _logging = plimsoll_base::logging::start(0, args.logging_format);
    crate::run::<Error>("metrics-api", async {
        start(
            Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?,
            &args.settings,
        )
        .await?;
        tokio::spawn(plimsoll_base::memory::give_back());
        std::future::pending().await
    })
}

/// Serves in the background, on the caller's runtime. The port opens only once callers can be
/// recognised.
pub async fn start(client: Client, settings: &Settings) -> Result<(), Error> {
    let certificate = CertificateFiles::open(
        settings.tls_cert_file.clone(),
        settings.tls_private_key_file.clone(),
    );
    let certificate = Arc::new(certificate.ok_or(Error::Certificate)?);
    let acceptor = tls::acceptor(crypto(), rustls::DEFAULT_VERSIONS, certificate, true)?;
    let server = Arc::new(Server {
        front_proxy: FrontProxy::follow(&client, settings.requestheader_client_ca_file.clone())
            .await,
        access: AccessReviews::new(client.clone(), VERDICT_LIFETIME, VERDICT_LIFETIME),
        nodes: Nodes::new(client.clone()),
        client,
    });
    let address = settings.listen;
    let listener = listen::bind(address).map_err(|cause| Error::Listen(address, cause))?;
    listen::serve_tls(
        listener,
        acceptor,
        Arc::new(move |chain, request| {
            let server = server.clone();
            async move { Ok(server.answer(&chain, request.into_parts().0).await) }.boxed()
        }),
    );
    tracing::info!("serving {GROUP_VERSION} on {address}");
    Ok(())
}
