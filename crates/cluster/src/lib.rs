//! Cluster set-up: credentials, the parts and their supervisor, and the sandbox that runs them in namespaces.

mod bring_up;
mod cluster;
mod credentials;
mod extras;
mod images;
mod layout;
mod parts;
mod roles;
pub mod sandbox;
mod supervisor;
mod tools;
