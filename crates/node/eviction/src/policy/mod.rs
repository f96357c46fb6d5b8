//! The rules of eviction, as pure functions. Nothing here does I/O or reads a clock.

#![deny(clippy::indexing_slicing)]

pub mod filesystems;
pub mod interval;
pub mod messages;
pub mod pressure;
pub mod rank;
pub mod signal;
pub mod storage_limits;
pub mod thrashing;
pub mod thresholds;

#[cfg(test)]
mod properties;

#[cfg(test)]
const MIB: u64 = 1 << 20;
