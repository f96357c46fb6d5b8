//! The one cache that all controllers read, in place of upstream's informers.
//!
//! [`Cache`] watches each kind that a controller asks for, and keeps each version of an object as
//! an [`Object`]: its metadata, and as much of its content as its [`Resource`] calls for. A
//! controller reads that content through a typed view, as a [`Typed`].
//!
//! The answer to each of our writes goes into the cache at once, so a controller always sees its
//! own writes. That takes the place of upstream's expectations.

mod connectivity;
mod decoder;
pub mod discovery;
mod indexes;
mod object;
mod pod;
pub mod resource;
mod store;
mod table;
mod typed;

#[cfg(test)]
pub use self::decoder::Decoder;
pub use self::object::{Key, Object};
pub use self::pod::{ContainerResources, MaxRestarts, PodSummary};
pub use self::resource::Resource;
pub use self::store::{Cache, Change, METADATA_LIST, METADATA_ONLY};
pub use self::typed::{Typed, Update};
