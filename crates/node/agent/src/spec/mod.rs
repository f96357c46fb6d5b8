//! From a pod's spec to what the runtime is asked for.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

pub mod container;
pub mod dns;
pub mod downward;
mod env;
mod expansion;
mod host_files;
mod hosts;
mod mounts;
pub mod resources;
pub mod sandbox;
pub mod security;
pub mod support;

pub use env::referenced_objects;
pub use expansion::expand_all;
