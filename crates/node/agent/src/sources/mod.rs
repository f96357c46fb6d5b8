//! What pods read from the API besides their own spec. All of it outlasts an outage, and with the
//! offline cache a reboot.

mod cache;
pub mod claims;
mod objects;
mod services;
mod tokens;

pub use cache::Cache;
pub use objects::{Held, Key, Kind, Objects};
pub use services::{Service, Services};
pub use tokens::Tokens;
