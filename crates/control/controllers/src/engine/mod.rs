//! What all controllers stand on: the cache, a queue each, and requests whose answers go straight
//! into the cache.

mod contact;
mod context;
mod decoder;
pub mod discovery;
mod identity;
mod json;
mod object;
mod pod;
mod queue;
mod requests;
mod resource;
mod store;
mod table;
#[cfg(test)]
pub mod testing;
mod time;
mod verbatim;

pub use std::rc::Rc;

pub use plimsoll_api::Error;
pub use serde_json::{Value, json};

pub(crate) use self::context::{Context, Outcome};
pub use self::json::{Json, set_condition};
pub use self::object::{Key, Object, Owner};
pub use self::pod::{ContainerResources, Phase, Pod};
pub use self::requests::{Propagation, all, ignore};
pub use self::resource::*;
pub use self::store::{Change, Store};
pub use self::time::{now, parse_time, stamp};
