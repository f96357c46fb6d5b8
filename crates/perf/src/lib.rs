//! The load generator, and the benchmarks that are built on it.

pub mod bench;
mod history;
pub mod load;
mod quantiles;

use std::process::ExitCode;

fn exit_code(command: &str, outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("plimsoll {command}: {error:#}");
        ExitCode::FAILURE
    })
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
