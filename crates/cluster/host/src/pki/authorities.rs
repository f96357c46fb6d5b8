//! The three certificate authorities: the cluster's, etcd's and the front proxy's.
//!
//! `NAME.crt` holds the trusted certificates, of which there are two during a rotation. `NAME.key`
//! holds the signing key followed by its certificate, so that one rename replaces both.

use anyhow::{Result, anyhow};
use plimsoll_pki::{Authority, CertificateInfo};

use crate::config::FolderLayout;
use crate::util::{read_text, sha256};

pub const CLUSTER: &str = "ca";
/// etcd and the front proxy trust every certificate from their authority, so each has its own.
pub const ETCD: &str = "etcd-ca";
pub const FRONT_PROXY: &str = "front-proxy-ca";
pub const ALL: [&str; 3] = [CLUSTER, ETCD, FRONT_PROXY];

/// The authority that signs. Only control-plane nodes have its key.
pub fn signer(layout: &FolderLayout, name: &str) -> Result<Authority> {
    let path = layout.pki(&format!("{name}.key"));
    let pem = read_text(&path)?;
    let certificate = CertificateInfo::parse(&pem).map_err(|cause| damaged(&path, cause))?;
    Authority::from_pem(&certificate.pem(), &pem).map_err(|cause| damaged(&path, cause))
}

/// The certificates that this node trusts as the authority `name`.
pub fn trusted(layout: &FolderLayout, name: &str) -> Result<Vec<CertificateInfo>> {
    let path = layout.pki(&format!("{name}.crt"));
    CertificateInfo::parse_all(&read_text(&path)?).map_err(|cause| damaged(&path, cause))
}

/// The hash of an authority's public key, in the form that kubeadm uses.
pub fn hash(authority: &CertificateInfo) -> String {
    format!("sha256:{}", sha256(&authority.key))
}

pub(super) fn damaged(path: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{path} is damaged: {cause}")
}
