//! How pods behave. Outside `ours`, each test asserts what kubelet 1.34 does, and passes on it too.

mod admission;
mod claims;
mod cleanup;
mod environment;
mod hooks;
mod images;
mod init;
mod last_moments;
mod lifecycle;
mod mounts;
mod network;
mod node;
mod odd_servers;
mod odd_values;
mod ours;
mod probes;
mod projected;
mod resize;
mod resources;
mod runtime;
mod security;
mod static_pods;
pub mod support;
mod termination;
mod volumes;
