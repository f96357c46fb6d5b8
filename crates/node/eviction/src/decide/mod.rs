//! The rules of eviction. Nothing here does I/O or reads a clock.

#![deny(clippy::indexing_slicing)]

pub mod layout;
pub mod limits;
pub mod pace;
pub mod pressure;
pub mod rank;
pub mod signal;
pub mod thrash;
pub mod thresholds;
pub mod words;

#[cfg(test)]
mod properties;

#[cfg(test)]
const MIB: u64 = 1 << 20;
