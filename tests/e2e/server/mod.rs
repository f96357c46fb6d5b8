//! The node's ports, its containers' logs and its certificates.

mod access;
mod certificates;
mod defaults;
pub mod direct;
mod logs;
mod rotation;
mod signer;
mod strangers;
mod streams;
