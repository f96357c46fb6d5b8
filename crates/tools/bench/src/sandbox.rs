//! Starts sandboxes, and controls the one that we are in, through the commands that a user would
//! type.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{collections::HashMap, env, fs};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::{Client, ClientOptions};
use plimsoll_load::namespace::Namespace;
use serde::Deserialize;
use serde_json::json;

use crate::args::Program;
use crate::process::Process;

/// The fields that we use of `plimsoll sandbox status`.
#[derive(Deserialize)]
struct Status {
    folder: PathBuf,
    parts: HashMap<String, PartStatus>,
}

#[derive(Deserialize)]
struct PartStatus {
    pid: Option<i32>,
}

/// Runs this program with `args` in a new sandbox, which ends with it, and returns what it printed.
/// `upstream_parts` names the parts that upstream's programs play.
pub fn run_inside(
    upstream_parts: Option<&str>,
    logs: Option<&Path>,
    args: &[&str],
) -> Result<Vec<u8>> {
    let mut command = sandbox()?;
    command.args(["--offline", "--quiet"]);
    if let Some(parts) = upstream_parts {
        command.args(["--upstream", parts]);
    }
    if let Some(logs) = logs {
        command.arg("--logs").arg(logs);
    }
    output(command.arg("--").arg(env::current_exe()?).args(args))
}

/// Connects to the sandbox's API server, and creates a namespace that is ready for pods.
pub async fn create_namespace(run: &str) -> Result<Namespace> {
    let client = Client::connect(None, ClientOptions::default()).await?;
    let namespace = Namespace::create(&client, run).await?;
    namespace.wait_for_service_account().await?;
    Ok(namespace)
}

/// Deletes the sandbox's real Node, so that only simulated ones remain.
pub async fn delete_node(client: &Client) -> Result<()> {
    let result = client.delete("/api/v1/nodes", &json!({})).await;
    result.context("can't delete the sandbox's node")
}

/// Waits until the API server has finished its backlog, so that the work isn't counted in the next
/// measurement.
pub async fn wait_until_idle(api_server: Process) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(500);
    for _ in 0..120 {
        let before = api_server.cpu()?;
        tokio::time::sleep(WINDOW).await;
        if api_server.cpu()? - before < WINDOW / 10 {
            return Ok(());
        }
    }
    bail!("the API server was still busy a minute after the set-up")
}

/// The process of one part of the sandbox that we are in.
pub fn part(name: &str) -> Result<Process> {
    let pid = status()?.parts.get(name).and_then(|part| part.pid);
    pid.map(Process)
        .with_context(|| format!("the sandbox's {name} isn't running"))
}

pub fn stop_part(name: &str) -> Result<()> {
    control("stop-part", &[name]).map(drop)
}

pub fn kill_part(name: &str) -> Result<()> {
    control("stop-part", &[name, "--kill"]).map(drop)
}

/// Starts a part, and returns as soon as its process exists.
pub fn start_part(name: &str, program: Program) -> Result<()> {
    control(
        "start-part",
        &[name, "--program", program.name(), "--no-wait"],
    )
    .map(drop)
}

/// Restarts a part with one more argument, and waits until it answers.
pub fn restart_part(name: &str, arg: &str) -> Result<()> {
    kill_part(name)?;
    control("start-part", &[name, "--arg", arg]).map(drop)
}

/// Everything that a part has logged.
pub fn log(name: &str) -> Result<String> {
    let path = status()?.folder.join(format!("logs/{name}.log"));
    let bytes = fs::read(&path).with_context(|| format!("can't read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn status() -> Result<Status> {
    Ok(serde_json::from_slice(&control(
        "status",
        &["-o", "json"],
    )?)?)
}

/// Runs a subcommand of `plimsoll sandbox` on the sandbox that we are in.
fn control(subcommand: &str, args: &[&str]) -> Result<Vec<u8>> {
    output(sandbox()?.arg(subcommand).arg(own_name()?).args(args))
}

fn own_name() -> Result<String> {
    env::var("PLIMSOLL_SANDBOX").context("this measures only inside a sandbox")
}

fn sandbox() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .arg("sandbox")
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    Ok(command)
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("can't run `plimsoll sandbox`")?;
    ensure!(
        output.status.success(),
        "`plimsoll sandbox` ended with {}",
        output.status
    );
    Ok(output.stdout)
}
