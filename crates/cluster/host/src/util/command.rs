//! Running a short-lived program, such as `ip` or `nft`, for its output.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use super::memory_file;

/// Runs a program that must succeed, and returns its standard output.
pub async fn run(mut command: Command, input: &str) -> Result<String> {
    command.stdin(memory_file(input.as_bytes())?);
    let mut command = tokio::process::Command::from(command);
    let output = command.output().await;
    standard_output(command.as_std(), output)
}

/// As [`run`], for code that runs outside the async runtime.
pub fn run_blocking(command: &mut Command, input: &str) -> Result<String> {
    debug_assert!(
        tokio::runtime::Handle::try_current().is_err(),
        "waiting here would stop every other task of the host"
    );
    let output = command.stdin(memory_file(input.as_bytes())?).output();
    standard_output(command, output)
}

fn standard_output(command: &Command, output: std::io::Result<Output>) -> Result<String> {
    let name = command.get_program().display();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
