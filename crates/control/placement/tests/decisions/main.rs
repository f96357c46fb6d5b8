//! Decisions, from objects as the API sends them.
#![cfg(test)]

mod extremes;
mod oracle;
mod pinning;
mod preemption;
mod properties;
mod scores;
mod volumes;
mod world;
