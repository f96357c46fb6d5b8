//! Helpers that know nothing of Kubernetes: files, programs, cgroups, TCP and retries.

pub mod cgroups;
pub(crate) mod command;
mod crypto;
mod files;
pub mod relay;
pub mod removal;
mod retry;
pub mod sysctl;

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

pub use self::crypto::random_hex;
pub(crate) use self::crypto::{random_bytes, sha256};
pub(crate) use self::files::{create_folder, memory_file, read_text};
pub use self::files::{exists, log_tail};
pub(crate) use self::retry::retry_for;
pub use self::retry::{poll_delay, retry_forever, wait_until};

/// Runs a future, and the local tasks that it spawns, on this thread.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(future));
    runtime.shutdown_background();
    result
}

/// The time in seconds since 1970.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// The items as text, with `separator` between them.
pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(separator)
}

/// Prints a line to standard error. Unlike `eprintln!`, it doesn't panic on a closed pipe or
/// terminal, so the caller can still clean up.
pub fn print_message(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Whether systemd owns this machine's cgroups.
pub fn has_systemd() -> bool {
    // Process 1 must be systemd too. From another PID namespace, systemd would take our PID for
    // some other process's.
    fs::read("/proc/1/comm").is_ok_and(|name| name == b"systemd\n")
        && Path::new("/run/systemd/system").exists()
}
