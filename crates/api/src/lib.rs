//! The client of the API server: requests by path, watches that heal themselves, and events.

mod backoff;
mod client;
mod error;
pub mod events;
pub mod leader;
mod limiter;
pub mod logging;
mod pool;
mod rush;
mod sources;
mod watch;

pub use backoff::Backoff;
pub use client::{Client, Options, Patch, escape};
pub use error::Error;
pub use limiter::Limiter;
pub use rush::Rush;
pub use watch::{Event, Watch};

/// Locks a mutex whose data stays usable even if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
