//! The bench's use of `plimsoll sandbox`, through the commands that a user would type.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Agent, process::Process};

/// Runs this program with `args` in a new sandbox, which ends with it. Returns what it printed.
pub fn run_inside(agent: Agent, logs: Option<&Path>, args: &[String]) -> Result<Vec<u8>> {
    let mut command = sandbox()?;
    command.args(["--offline", "--quiet"]);
    if agent == Agent::Kubelet {
        command.args(["--upstream", "node"]);
    }
    if let Some(logs) = logs {
        command.arg("--logs").arg(logs);
    }
    output(command.arg("--").arg(env::current_exe()?).args(args))
}

/// The process of one part of the sandbox that we are in.
pub fn part(name: &str) -> Result<Process> {
    let status: Value = serde_json::from_slice(&output(sandbox()?.args(["status", &own_name()?, "-o", "json"]))?)?;
    let pid = status["parts"][name]["pid"].as_i64().with_context(|| format!("the sandbox's {name} isn't running"))?;
    Ok(Process(pid.try_into()?))
}

pub fn stop_part(name: &str) -> Result<()> {
    output(sandbox()?.args(["stop-part", &own_name()?, name])).map(drop)
}

fn own_name() -> Result<String> {
    env::var("PLIMSOLL_SANDBOX").context("this measures only inside a sandbox")
}

fn sandbox() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("sandbox").stdin(Stdio::null()).stderr(Stdio::inherit());
    Ok(command)
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("can't run `plimsoll sandbox`")?;
    ensure!(output.status.success(), "`plimsoll sandbox` ended with {}", output.status);
    Ok(output.stdout)
}
