//! From a pod's spec to what the runtime is asked for.

pub mod container;
pub mod dns;
pub mod downward;
mod env;
mod hosts;
mod mounts;
pub mod resources;
pub mod sandbox;
pub mod security;
pub mod support;

pub use env::{expand_all, referenced_objects};
