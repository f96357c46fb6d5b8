//! The `metrics.k8s.io/v1beta1` server, which the API server's aggregation layer forwards to.
//!
//! For each request, `handler.rs` authenticates the user (`front_proxy.rs`), works out the
//! permission that is needed (`route.rs`), gets the nodes' figures (`summary_cache.rs`), and builds
//! the answer (`resources.rs`).

mod discovery;
mod front_proxy;
mod handler;
mod resources;
mod route;
mod summary_cache;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures::FutureExt;
use plimsoll_api::{Client, ClientOptions};
use plimsoll_pki::crypto;
use plimsoll_serving::{CertificateFiles, component, listen, tls};

use self::front_proxy::FrontProxy;
use self::handler::Handler;

const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "v1beta1";
const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";

/// Serve metrics.k8s.io, for kubectl top and autoscalers
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Its identity, towards both the API server and the nodes [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The format of the log: text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: plimsoll_base::logging::Format,
    /// Where to serve
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10261")]
    listen: SocketAddr,
    /// The serving certificate, for SERVICE.NAMESPACE.svc. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: PathBuf,
    /// Believe only a front proxy of these authorities, whichever others the cluster publishes
    #[arg(long, value_name = "FILE")]
    requestheader_client_ca_file: Option<PathBuf>,
}

/// Runs `plimsoll metrics-api`. It returns only if the server can't start.
pub fn run(args: Args) -> ExitCode {
    let _logging = plimsoll_base::logging::start(0, args.logging_format);
    let run = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build()?.block_on(serve(args))
    };
    component::exit("metrics-api", run())
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let client = Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?;
    let certificate = CertificateFiles::open(args.tls_cert_file, args.tls_private_key_file)
        .context("--tls-cert-file and --tls-private-key-file hold no usable certificate and key")?;
    let acceptor = tls::acceptor(
        crypto(),
        rustls::DEFAULT_VERSIONS,
        Arc::new(certificate),
        true,
    )
    .map_err(|error| anyhow!("can't set up TLS: {error}"))?;
    // The port opens only once callers can be authenticated.
    let front_proxy = FrontProxy::watch(&client, args.requestheader_client_ca_file).await;
    let handler = Arc::new(Handler::new(client, front_proxy));

    let address = args.listen;
    let listener = listen::bind(address)
        .map_err(|error| anyhow!("--listen: can't listen on {address}: {error}"))?;
    listen::serve_tls(
        listener,
        acceptor,
        Arc::new(move |chain, request| {
            let handler = handler.clone();
            let (head, _) = request.into_parts();
            async move { Ok(handler.handle(&chain, &head).await) }.boxed()
        }),
    );
    tracing::info!("serving {GROUP_VERSION} on {address}");
    tokio::spawn(plimsoll_base::memory::give_back());
    std::future::pending().await
}
