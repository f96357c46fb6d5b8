//! The errors of this crate.

use std::net::SocketAddr;

/// Why the servers can't start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{field}: can't listen on {address}: {cause}")]
    Listen {
        field: &'static str,
        address: SocketAddr,
        cause: std::io::Error,
    },
    #[error("{0}: a webhook needs an API server, and there is no --kubeconfig")]
    WebhookWithoutApi(&'static str),
    #[error("tlsCipherSuites: none of them is supported. These are: {0}")]
    CipherSuites(String),
    #[error("can't set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}
