//! Persistent volumes: which nodes can have a pod's claims, and settling those that waited for
//! their first user.

mod needs;
mod objects;
mod reservation;

pub(crate) use needs::Needs;
pub use objects::{Capacity, Class, CsiDriver, CsiNode};
pub use reservation::{Progress, Reservation};
