//! The node itself: what it has, its Node object, its Lease and the cgroups above its pods.

mod address;
mod cgroups;
mod facts;
mod lease;
mod marks;
mod object;
mod status;

pub use cgroups::keep as keep_cgroups;
pub use facts::Facts;
pub use object::{Gates, path, run};
pub use status::addresses;
