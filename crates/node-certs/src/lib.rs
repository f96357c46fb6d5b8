//! Requesting and renewing a node's certificates.

mod client;
mod holding;
mod kubeconfig;
mod pair;
mod reloading;
mod request;
mod serving;
mod store;

use std::path::PathBuf;
use std::time::Duration;

pub use client::connect;
use jiff::Timestamp;
pub use reloading::Reloading;
pub use serving::{ServingCertificate, serving};

/// What stops the agent's start. Everything else is logged and tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--kubeconfig: {} doesn't exist, and there is no --bootstrap-kubeconfig file to make it from", .0.display())]
    NoKubeconfig(PathBuf),
    #[error("serverTLSBootstrap: it needs an API server, and there is no --kubeconfig")]
    BootstrapWithoutApi,
    #[error("can't make a self-signed certificate: {0}")]
    SelfSigning(String),
}

/// A failure that is only ever logged.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The cryptography behind the node's certificates and its HTTPS port.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is much smaller than aws-lc, which has")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Sleeps until `time`, or a minute at most: timers don't follow the wall clock when it is set, or through a suspend.
async fn nap(time: Timestamp) {
    let left = Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default();
    tokio::time::sleep(left.min(Duration::from_secs(60))).await;
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Cause> + Send + 'static) -> Result<T, Cause> {
    tokio::task::spawn_blocking(work).await?
}
