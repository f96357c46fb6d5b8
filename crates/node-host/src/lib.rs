//! The node agent's seam to the host: cgroups, systemd and facts of the machine.

pub mod cgroups;
mod error;
mod files;
pub mod machine;
pub mod systemd;

pub use error::Error;
