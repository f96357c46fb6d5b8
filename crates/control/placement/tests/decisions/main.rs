//! Tests of the scheduler's decisions, which start from objects as the API sends them.
#![cfg(test)]

mod extremes;
mod fixtures;
mod oracle;
mod pinning;
mod preemption;
mod properties;
mod scores;
mod unsupported;
mod volumes;
