//! What every controller's shell is built from: its work queue, and its requests.
//!
//! A controller's `start` function gets a [`Context`]. It says which changes put which keys in the
//! queue, and gives the function that reconciles one key. That function reads the cache, asks the
//! controller's plan what to do, and writes the edits that the plan returns.

mod context;
mod credentials;
mod event;
mod optional_kinds;
mod patch;
mod queue;
mod requests;
mod workers;

pub use self::context::{Context, ControllerInfo, Manager};
pub use self::event::Event;
pub use self::optional_kinds::OPTIONAL_KINDS_PERIOD;
pub use self::patch::{Patch, PodStatusPatch};
pub use self::requests::{DeleteOptions, Propagation, concurrently};
