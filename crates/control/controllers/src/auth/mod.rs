//! The controllers of identities and permissions: service accounts, certificates for nodes,
//! bootstrap tokens, and aggregated roles. Most are small, and have their shell and their plan in
//! one file.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod bootstrap_signer;
mod bootstrap_token;
pub mod cluster_role_aggregation;
pub mod csr_approver;
pub mod csr_cleaner;
pub mod csr_signer;
mod csr_validation;
pub mod legacy_token_cleaner;
pub mod pod_certificate_cleaner;
pub mod root_ca;
pub mod service_account;
pub mod token;
pub mod token_cleaner;
pub mod trust_bundle_publisher;
