//! Makes sure that no field of a pod's spec is dropped in silence.
//!
//! - [`table`] says what the agent does with each field of the API's types.
//! - [`scan`] holds a pod's JSON to that table.
//! - [`unknown`] keeps the names of the fields that the types lack, which decoding would lose.

mod scan;
mod table;
#[cfg(test)]
mod tests;
pub mod unknown;

pub use scan::refused;
