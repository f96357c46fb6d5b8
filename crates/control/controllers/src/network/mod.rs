//! The controllers that say where a Service's pods are, and that give nodes their addresses for
//! pods.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod backends;
pub mod cidrs;
pub mod endpoints;
pub mod mirroring;
pub mod services;
mod slices;
