//! Translates a pod's spec into the configurations that the container runtime takes.
//!
//! [`sandbox::config`] and [`container::config`] are the two entry points. The other modules each
//! compute one part of those, such as the environment, the mounts or the security context.
//! [`support`] finds what this agent or the runtime doesn't support, before anything is started. It
//! goes by the table in [`fields`].

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

pub mod container;
pub mod dns;
mod env;
mod env_file;
mod expansion;
pub mod fields;
mod host_files;
mod hosts;
pub mod image_volumes;
mod mounts;
pub mod resources;
pub mod sandbox;
pub mod security;
mod service_env;
pub mod stop_signal;
pub mod support;

pub use env::referenced_objects;
pub use expansion::expand_all;
pub use mounts::absolute_path;
