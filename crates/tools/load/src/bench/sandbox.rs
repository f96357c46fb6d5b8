//! The bench's use of `plimsoll sandbox`, through the commands that a user would type.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::process::Process;

/// Runs this program with `args` in a new sandbox, which ends with it. Returns what it printed.
/// `upstream` names the parts that upstream's programs play.
pub fn run_inside(upstream: Option<&str>, logs: Option<&Path>, args: &[String]) -> Result<Vec<u8>> {
    let mut command = sandbox()?;
    command.args(["--offline", "--quiet"]);
    if let Some(part) = upstream {
        command.args(["--upstream", part]);
    }
    if let Some(logs) = logs {
        command.arg("--logs").arg(logs);
    }
    output(command.arg("--").arg(env::current_exe()?).args(args))
}

/// The process of one part of the sandbox that we are in.
pub fn part(name: &str) -> Result<Process> {
    let pid = status()?["parts"][name]["pid"]
        .as_i64()
        .with_context(|| format!("the sandbox's {name} isn't running"))?;
    Ok(Process(pid.try_into()?))
}

pub fn stop_part(name: &str) -> Result<()> {
    output(sandbox()?.args(["stop-part", &own_name()?, name])).map(drop)
}

pub fn kill_part(name: &str) -> Result<()> {
    output(sandbox()?.args(["stop-part", &own_name()?, name, "--kill"])).map(drop)
}

/// Returns as soon as the process exists.
pub fn start_part(name: &str, program: &str) -> Result<()> {
    output(sandbox()?.args([
        "start-part",
        &own_name()?,
        name,
        "--program",
        program,
        "--no-wait",
    ]))
    .map(drop)
}

/// With one more argument. Returns once the part answers.
pub fn restart_part(name: &str, arg: &str) -> Result<()> {
    kill_part(name)?;
    output(sandbox()?.args(["start-part", &own_name()?, name, "--arg", arg])).map(drop)
}

/// All that a part has logged.
pub fn log(name: &str) -> Result<String> {
    let path = format!(
        "{}/logs/{name}.log",
        status()?["folder"]
            .as_str()
            .context("the sandbox has no folder")?
    );
    Ok(
        String::from_utf8_lossy(&fs::read(&path).with_context(|| format!("can't read {path}"))?)
            .into_owned(),
    )
}

fn status() -> Result<Value> {
    Ok(serde_json::from_slice(&output(sandbox()?.args([
        "status",
        &own_name()?,
        "-o",
        "json",
    ]))?)?)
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
