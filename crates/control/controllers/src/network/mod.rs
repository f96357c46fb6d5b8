//! The controllers that say where a Service's pods are, and those that look after the address
//! ranges of nodes and Services.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod address;
mod backends;
pub mod endpoint_slice;
pub mod endpoints;
pub mod mirroring;
pub mod node_ipam;
pub mod service_cidr;
mod slices;
