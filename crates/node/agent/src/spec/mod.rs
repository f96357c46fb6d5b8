//! Translates a pod's spec into the configurations that the container runtime takes.
//!
//! [`sandbox::config`] and [`container::config`] are the two entry points. The other modules each
//! compute one part of those, such as the environment, the mounts or the security context.
//! [`support`] finds the fields that this agent doesn't support, before anything is started.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

pub mod container;
pub mod dns;
mod env;
mod expansion;
mod host_files;
mod hosts;
mod mounts;
pub mod resources;
pub mod sandbox;
pub mod security;
mod service_env;
pub mod support;

pub use env::referenced_objects;
pub use expansion::expand_all;
pub use mounts::absolute_path;
