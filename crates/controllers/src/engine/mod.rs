//! What all controllers stand on: the cache, a queue each, and requests whose answers go straight into the cache.

mod context;
pub mod discovery;
#[cfg(test)]
mod fixture;
mod identity;
mod json;
mod object;
mod pod;
mod queue;
mod requests;
mod resource;
mod store;
mod table;

pub use std::rc::Rc;

pub use plimsoll_api::Error;
pub use serde_json::{Value, json};

pub(crate) use self::context::{Context, Outcome};
pub use self::json::{Json, now, set_condition, stamp};
pub use self::object::{Key, Object, Owner};
pub use self::pod::{Phase, Pod};
pub use self::requests::{Propagation, all, ignore};
pub use self::resource::*;
pub use self::store::{Change, Store};
