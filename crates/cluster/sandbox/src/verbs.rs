//! The verbs of `plimsoll sandbox`, which act on a running sandbox.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Seek, Write, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use plimsoll_host::commands::OutputFormat;
use plimsoll_host::control::{ControlClient, ControlRequest};
use plimsoll_host::embed::{self, ImageArchive};

use crate::args::Verb;
use crate::isolation::{namespaces, process};
use crate::publish::{PortMapping, PublishedPort};
use crate::status::SandboxStatus;
use crate::{folder, init, machine, user_command};

/// Returns the exit status.
pub fn run(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Init { plan } => return init::run(&plan),
        Verb::Machine { plan, number, args } => return machine::run(&plan, number, &args),
        Verb::Exec {
            target,
            node,
            command,
        } => return exec(&target.name, node.as_deref(), &command),
        Verb::List => list()?,
        Verb::Status { target, output } => print_status(&target.name, output)?,
        Verb::Load {
            target,
            node,
            archives,
        } => load(&target.name, node.as_deref(), &archives)?,
        Verb::Publish { target, mapping } => publish(&target.name, mapping)?,
        Verb::Stop(target) => stop(&target.name)?,
        Verb::StopPart {
            target,
            part,
            node,
            kill,
        } => send(&target.name, node, ControlRequest::StopPart { part, kill })?,
        Verb::StartPart {
            target,
            part,
            node,
            program,
            arg,
            no_wait,
        } => {
            let request = ControlRequest::StartPart {
                part,
                program,
                args: arg,
                wait: !no_wait,
            };
            send(&target.name, node, request)?;
        }
        Verb::StopNode { target, node } => {
            send(&target.name, None, ControlRequest::StopNode(node))?
        }
        Verb::StartNode { target, node } => {
            send(&target.name, None, ControlRequest::StartNode(node))?
        }
    }
    Ok(0)
}

fn connect(name: &str) -> Result<ControlClient> {
    let connection = ControlClient::connect(folder::layout(name)?.root());
    connection.with_context(|| {
        format!("no sandbox named {name} is running (see `plimsoll sandbox list`)")
    })
}

/// Sends a request that has no result to the sandbox, or to one of its nodes.
fn send(name: &str, node: Option<String>, request: ControlRequest) -> Result<()> {
    let request = match node {
        Some(node) => ControlRequest::ForNode(node, Box::new(request)),
        None => request,
    };
    connect(name)?.ask(&request, None)
}

fn list() -> Result<()> {
    for name in folder::names()? {
        if connect(&name).is_ok() {
            writeln!(stdout(), "{name}")?;
        }
    }
    Ok(())
}

fn print_status(name: &str, format: OutputFormat) -> Result<()> {
    let status = get_status(name)?;
    let text = match format {
        OutputFormat::Json => serde_json::to_string_pretty(&status)? + "\n",
        OutputFormat::Text => status.to_string(),
    };
    Ok(stdout().write_all(text.as_bytes())?)
}

/// Fetches the status, and translates its PIDs into the caller's PID namespace.
fn get_status(name: &str) -> Result<SandboxStatus> {
    let connection = connect(name)?;
    let supervisor = connection.pid()?;
    let mut status: SandboxStatus = connection.ask(&ControlRequest::Status, None)?;
    let children = children(supervisor)?;
    status.pid = supervisor;
    for part in status.parts.values_mut() {
        part.pid = part.pid.and_then(|inner| children.get(&inner).copied());
    }
    Ok(status)
}

/// Maps the PID that each child of `parent` has in its own namespace to its PID in ours.
fn children(parent: u32) -> Result<HashMap<u32, u32>> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let last = |field| {
            status.lines().find_map(|line| {
                line.strip_prefix(field)?
                    .split('\t')
                    .next_back()?
                    .parse()
                    .ok()
            })
        };
        (last("PPid:")? == parent).then_some((last("NSpid:")?, pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}

fn publish(name: &str, mapping: PortMapping) -> Result<()> {
    let connection = connect(name)?;
    let listener = mapping.listen()?;
    let request = ControlRequest::Publish { port: mapping.port };
    let published: PublishedPort = connection.ask(&request, Some(listener.as_fd()))?;
    Ok(writeln!(stdout(), "{}", published.address)?)
}

fn stop(name: &str) -> Result<()> {
    let connection = connect(name)?;
    let folder = File::open(folder::layout(name)?.root())?;
    connection.ask::<()>(&ControlRequest::Stop, None)?;
    // The launcher holds the lock until it has cleaned up.
    Ok(folder.lock_shared()?)
}

/// The PID of a process in the namespaces of the sandbox, or of one of its nodes.
fn pid_inside(name: &str, node: Option<&str>) -> Result<u32> {
    let sandbox = connect(name)?;
    let layout = folder::layout(name)?;
    match node {
        Some(node) if folder::has_several_nodes(&layout) || node != "node0" => {
            let machine = ControlClient::connect(folder::node_layout(&layout, node).root());
            machine
                .with_context(|| format!("{name} has no node named {node} that is on"))?
                .pid()
        }
        _ => sandbox.pid(),
    }
}

fn exec(name: &str, node: Option<&str>, words: &[OsString]) -> Result<u8> {
    let mut command = user_command::new(name, &folder::layout(name)?, words)?;
    let _foreground = process::Foreground::remember();
    namespaces::enter(pid_inside(name, node)?)?.prepare(&mut command)?;
    // The terminal sends these to the command too, which decides what they mean.
    process::mask(libc::SIG_BLOCK, &[libc::SIGINT, libc::SIGQUIT]);
    Ok(command.status().map_or_else(
        |error| user_command::report_spawn_error(&command, &error),
        process::exit_code,
    ))
}

fn load(name: &str, node: Option<&str>, archives: &[PathBuf]) -> Result<()> {
    let layout = folder::layout(name)?;
    if node.is_none() && folder::has_several_nodes(&layout) {
        return load_everywhere(name, archives);
    }
    // The archives are opened before we enter, because the sandbox hides some of the machine's
    // folders.
    let mut inputs = Vec::new();
    for path in archives {
        if path == Path::new("-") {
            inputs.push(("standard input".into(), Stdio::inherit()));
        } else {
            let archive = ImageArchive::open(path)?;
            inputs.push((archive.name, archive.file.into()));
        }
    }
    let ctr = layout.file("bin/ctr");
    let socket = user_command::runtime_socket(&layout);
    let entered = namespaces::enter(pid_inside(name, node)?)?;
    for (label, input) in inputs {
        let mut command = embed::import_command(ctr.as_ref(), &socket, input);
        entered.prepare(&mut command)?;
        embed::check_import(&label, &command.output().context("cannot run ctr")?)?;
    }
    Ok(())
}

/// Runs one process for each node, because a process can't leave the namespaces that it has
/// entered.
fn load_everywhere(name: &str, archives: &[PathBuf]) -> Result<()> {
    let mut input = tempfile::tempfile()?;
    if archives.iter().any(|path| path == Path::new("-")) {
        std::io::copy(&mut std::io::stdin(), &mut input)?;
    }
    for node in get_status(name)?.nodes {
        input.rewind()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["sandbox", "load", name, "--node", &node.name, "--"])
            .args(archives)
            .stdin(input.try_clone()?);
        ensure!(
            command.status()?.success(),
            "cannot load into {}",
            node.name
        );
    }
    Ok(())
}
