//! The controllers that say where a Service's pods are, and the one that gives nodes their pod
//! CIDRs.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod address;
mod backends;
pub mod endpoint_slice;
pub mod endpoints;
pub mod mirroring;
pub mod node_ipam;
mod slices;
