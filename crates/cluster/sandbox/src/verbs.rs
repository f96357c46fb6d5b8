//! The commands that act on a running sandbox.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::args::Verb;
use super::publish::Published;
use super::{enter, fleet, folder, init, machine, process, status};
use plimsoll_host::commands::Format;
use plimsoll_host::control::{Connection, Request};
use plimsoll_host::images;

pub fn run(verb: Verb) -> Result<u8> {
    let tell = |name: &str, node: Option<String>, request: Request| {
        let request = if let Some(node) = node {
            Request::ForNode(node, request.into())
        } else {
            request
        };
        connect(name)?.ask::<()>(&request, None)
    };
    match verb {
        Verb::Init { plan } => return init::run(&plan),
        Verb::Machine { plan, number, args } => return machine::run(&plan, number, &args),
        Verb::Exec {
            target,
            node,
            command,
        } => return exec(&target.name, node.as_deref(), &command),
        Verb::List => {
            let running = folder::names()?
                .into_iter()
                .filter(|name| connect(name).is_ok());
            stdout().write_all(
                running
                    .map(|name| name + "\n")
                    .collect::<String>()
                    .as_bytes(),
            )?;
        }
        Verb::Status { target, output } => {
            let status = status::get(&target.name)?;
            match output {
                Format::Json => writeln!(stdout(), "{}", serde_json::to_string_pretty(&status)?)?,
                Format::Text => write!(stdout(), "{}", status::describe(&status)?)?,
            }
        }
        Verb::Load {
            target,
            node,
            archives,
        } => load(&target.name, node.as_deref(), &archives)?,
        Verb::Publish { target, mapping } => {
            let (connection, listener) = (connect(&target.name)?, mapping.listen()?);
            let published: Published = connection.ask(
                &Request::Publish { port: mapping.port },
                Some(listener.as_fd()),
            )?;
            writeln!(stdout(), "{}", published.address)?;
        }
        Verb::Stop(target) => {
            let connection = connect(&target.name)?;
            let folder = File::open(folder::layout(&target.name)?.root())?;
            connection.ask::<()>(&Request::Stop, None)?;
            // The host process holds the lock until it has cleaned up.
            folder.lock_shared()?;
        }
        Verb::StopPart {
            target,
            part,
            node,
            kill,
        } => tell(&target.name, node, Request::StopPart { part, kill })?,
        Verb::StartPart {
            target,
            part,
            node,
            program,
            arg,
            no_wait,
        } => {
            tell(
                &target.name,
                node,
                Request::StartPart {
                    part,
                    program,
                    args: arg,
                    wait: !no_wait,
                },
            )?;
        }
        Verb::StopNode { target, node } => tell(&target.name, None, Request::StopNode(node))?,
        Verb::StartNode { target, node } => tell(&target.name, None, Request::StartNode(node))?,
    }
    Ok(0)
}

pub fn connect(name: &str) -> Result<Connection> {
    let connection = Connection::open(folder::layout(name)?.root());
    connection.with_context(|| {
        format!("no sandbox named {name} is running (see `plimsoll sandbox list`)")
    })
}

/// The PID of a process in the namespaces of the sandbox, or of one of its nodes.
fn resident(name: &str, node: Option<&str>) -> Result<u32> {
    let (sandbox, layout) = (connect(name)?, folder::layout(name)?);
    match node {
        Some(node) if enter::has_several_nodes(&layout) || node != "node0" => {
            let machine = Connection::open(fleet::node_folder(&layout, node).root());
            machine
                .with_context(|| format!("{name} has no node named {node} that is on"))?
                .pid()
        }
        _ => sandbox.pid(),
    }
}

fn exec(name: &str, node: Option<&str>, words: &[OsString]) -> Result<u8> {
    let mut command = enter::command(name, &folder::layout(name)?, words)?;
    let _foreground = process::Foreground::remember();
    enter::join(resident(name, node)?)?.place(&mut command)?;
    // The terminal sends these to the command too, and what they mean is for it to decide.
    process::mask(libc::SIG_BLOCK, &[libc::SIGINT, libc::SIGQUIT]);
    Ok(command.status().map_or_else(
        |error| enter::not_started(&command, &error),
        process::exit_code,
    ))
}

fn load(name: &str, node: Option<&str>, archives: &[PathBuf]) -> Result<()> {
    let layout = folder::layout(name)?;
    if node.is_none() && enter::has_several_nodes(&layout) {
        return load_everywhere(name, archives);
    }
    // Opened first, because the sandbox hides some of the host's folders.
    let open = |path: &PathBuf| match path == Path::new("-") {
        true => Ok(("standard input".into(), Stdio::inherit())),
        false => File::open(path)
            .map(|file| (path.display().to_string(), file.into()))
            .with_context(|| format!("cannot read the image archive {}", path.display())),
    };
    let archives: Vec<(String, Stdio)> = archives.iter().map(open).collect::<Result<_>>()?;
    let (ctr, socket) = (layout.file("bin/ctr"), enter::containerd_socket(&layout));
    let inside = enter::join(resident(name, node)?)?;
    for (label, input) in archives {
        let mut command = images::import(ctr.as_ref(), &socket, input);
        inside.place(&mut command)?;
        images::check_import(&label, &command.output().context("cannot run ctr")?)?;
    }
    Ok(())
}

/// By one process for each node, since entering is for good.
fn load_everywhere(name: &str, archives: &[PathBuf]) -> Result<()> {
    let mut input = tempfile::tempfile()?;
    if archives.iter().any(|path| path == Path::new("-")) {
        std::io::copy(&mut std::io::stdin(), &mut input)?;
    }
    for node in status::get(name)?.nodes {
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
