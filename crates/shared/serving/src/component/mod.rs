//! What the scheduler and the controllers have in common: their flags, their runtime, and their
//! port for health and metrics.

mod access;
mod election;
mod flags;
mod ignored;
mod metrics;
mod port;

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

pub use self::access::AUTHENTICATION_CONFIG_MAP;
pub use self::election::{ElectionFlags, InvalidRenewDeadline};
pub use self::flags::SecureServingFlags;
pub use self::ignored::{IgnoredFlagNames, IgnoredFlags};
pub use self::metrics::write_leader_status;
pub use self::port::{Component, ServeError, serve};

/// While many requests are in flight, the thread sleeps this long before it polls for I/O, and so
/// handles the answers in batches. Waking for each one would cost more CPU than all its other work.
const BATCH_DELAY: Duration = Duration::from_millis(4);

/// A single-threaded runtime that batches its I/O while `is_busy` returns true.
pub fn runtime(is_busy: impl Fn() -> bool + Send + Sync + 'static) -> std::io::Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.on_thread_park(move || {
        if is_busy() {
            std::thread::sleep(BATCH_DELAY);
        }
    });
    let runtime = builder.enable_all().build()?;
    runtime.spawn(plimsoll_base::memory::give_back());
    Ok(runtime)
}

/// Turns a command's result into its exit code, and prints the error if there is one.
pub fn exit(command: &str, result: Result<(), impl Display>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("plimsoll {command}: {error}");
    ExitCode::FAILURE
}
