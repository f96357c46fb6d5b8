//! What our HTTPS servers share: accepting connections, recognising callers, and asking what they may do.

mod cache;
mod identity;
pub mod listen;
pub mod reply;
pub mod review;
pub mod tls;

pub use identity::{Authorities, User};
