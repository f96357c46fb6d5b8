//! What keeps a sandbox apart from its machine: namespaces, cgroups, mounts and a network.

pub mod cgroups;
pub mod delegation;
pub mod mounts;
pub mod namespaces;
pub mod network;
pub mod process;
