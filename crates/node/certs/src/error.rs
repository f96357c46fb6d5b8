//! The errors of this crate.

use std::io;
use std::path::PathBuf;

/// An error that stops the agent's start. All others are logged, and the work is tried again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "--kubeconfig: {} doesn't exist, and there is no --bootstrap-kubeconfig file to make it \
         from",
        .0.display()
    )]
    NoKubeconfig(PathBuf),
    #[error("serverTLSBootstrap: it needs an API server, and there is no --kubeconfig")]
    BootstrapWithoutApi,
    #[error("can't make a self-signed certificate: {0}")]
    SelfSigning(plimsoll_pki::Error),
}

/// Why a certificate couldn't be loaded, requested or saved.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CertificateError {
    #[error("the node has no valid credential, and no --bootstrap-kubeconfig file")]
    NoCredential,
    #[error("{} has no {kind} named {name}", file.display())]
    MissingKubeconfigEntry {
        file: PathBuf,
        kind: &'static str,
        name: String,
    },
    #[error("{path}: {cause}")]
    UnreadableFile {
        path: String,
        cause: plimsoll_pki::Error,
    },
    #[error("can't write {}: {cause}", file.display())]
    UnwritableFile { file: PathBuf, cause: io::Error },
    #[error("the new request has no name")]
    UnnamedRequest,
    #[error("CertificateSigningRequest {name} {cause}")]
    NotIssued { name: String, cause: NotIssued },
    #[error("the certificate of {name} is unusable: {cause}")]
    Unusable {
        name: String,
        cause: plimsoll_pki::Error,
    },
    #[error("the current one expired before the new one was issued")]
    ExpiredWhileWaiting,
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error(transparent)]
    Pki(#[from] plimsoll_pki::Error),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Base64(#[from] base64::DecodeError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl CertificateError {
    /// Whether the API server refused the credential that the request was made with.
    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Api(error) if error.code() == Some(401))
    }
}

/// Why a CertificateSigningRequest gave no certificate.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NotIssued {
    #[error("wasn't issued within 15 minutes")]
    TimedOut,
    #[error("was deleted")]
    Deleted,
    /// It got the condition `Denied` or `Failed`.
    #[error("ended as {condition}: {reason}: {message}")]
    Refused {
        condition: String,
        reason: String,
        message: String,
    },
    #[error("has a malformed certificate: {0}")]
    Malformed(#[from] base64::DecodeError),
}
