//! Certificate authorities, and the ECDSA P-256 certificates that they issue.

mod authority;
mod files;

pub use authority::{Authority, Leaf, Request, SigningKey, Usage};
pub use files::{write_public, write_secret};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("certificate or key: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("a lifetime of {0:?} is out of range")]
    Lifetime(std::time::Duration),
    #[error("cannot write {path}: {cause}")]
    Write { path: std::path::PathBuf, cause: std::io::Error },
}
