//! A node's credentials: the files in `pki/`, and the kubeconfigs that name them.
//!
//! - [`authorities`]: the cluster's three certificate authorities.
//! - [`certificates`] and [`renewal`]: the certificates that a node holds, and keeping them valid.
//! - [`tokens`]: service account tokens, for the parts that can't use a certificate.
//! - [`key_ring`] and [`key_sets`]: the keys that encrypt Secrets and sign those tokens.
//! - [`signature`]: proof that a value in a ConfigMap comes from the control plane.
//! - [`PkiFiles`]: the files that a joining node or a snapshot gets.

pub mod authorities;
pub mod certificates;
mod files;
pub mod key_ring;
pub mod key_sets;
pub mod kubeconfig;
pub mod renewal;
pub mod signature;
pub mod tokens;

pub use self::files::PkiFiles;
#[cfg(test)]
pub use self::files::test_cluster;
