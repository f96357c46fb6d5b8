//! Small things that many modules need: waiting, retrying, digests and running a program.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_base::Backoff;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::time::{Instant, sleep};

/// Upstream's programs announce nothing when they come up, so we ask: often at first, so as to lose
/// no time. A long wait means a busy machine, where asking takes the CPU from what we wait for.
pub async fn until<F: Future<Output = bool>>(check: impl Fn() -> F) {
    let began = Instant::now();
    while !check().await {
        pause(began).await;
    }
}

/// The pause between two questions, in a wait that `began` then.
pub async fn pause(began: Instant) {
    let overdue = began.elapsed().saturating_sub(Duration::from_secs(4));
    sleep((overdue / 25).clamp(Duration::from_millis(25), Duration::from_secs(1))).await;
}

/// Tries until it succeeds. A failure that lasts is logged as "cannot `what`".
pub async fn persist<T, F: Future<Output = Result<T>>>(what: &str, attempt: impl Fn() -> F) -> T {
    let (began, mut pauses) = (Instant::now(), Backoff::default());
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if began.elapsed() > Duration::from_secs(3) => {
                tracing::warn!("cannot {what}: {error:#}")
            }
            Err(_) => {}
        }
        pauses.wait().await;
    }
}

/// Tries until it succeeds, or gives the last failure once `limit` has passed.
pub async fn try_for<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (began, mut pauses) = (Instant::now(), Backoff::default());
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < limit => pauses.wait().await,
            outcome => return outcome,
        }
    }
}

/// Runs a future, and the local tasks that it spawns, on this thread.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(future));
    runtime.shutdown_background();
    result
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(data: impl AsRef<[u8]>) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, data.as_ref()).as_ref())
}

pub fn random_bytes(count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("there are no random numbers"))?;
    Ok(bytes)
}

pub fn random_hex(digits: usize) -> Result<String> {
    Ok(hex(&random_bytes(digits / 2)?))
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// Runs a program that must succeed, and returns its standard output.
pub async fn run(mut command: Command, input: &str) -> Result<String> {
    command.stdin(memory_file(input.as_bytes())?);
    let mut command = tokio::process::Command::from(command);
    let output = command.output().await;
    standard_output(command.as_std(), output)
}

/// As [`run`], for code that runs before the async runtime starts.
pub fn run_blocking(command: &mut Command, input: &str) -> Result<String> {
    debug_assert!(
        tokio::runtime::Handle::try_current().is_err(),
        "waiting here would stop every other task of the host"
    );
    let output = command.stdin(memory_file(input.as_bytes())?).output();
    standard_output(command, output)
}

/// A file in memory with these contents. Unlike a pipe, it needs no one to write while it is read.
pub fn memory_file(contents: &[u8]) -> std::io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(
        "input",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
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
