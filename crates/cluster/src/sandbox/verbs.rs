//! The commands that act on a running sandbox.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Write, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::args::{Format, Verb};
use super::control::{Connection, Request, Status};
use super::publish::Published;
use super::{enter, folder, init, process};
use crate::images;

pub fn run(verb: Verb) -> Result<u8> {
    match verb {
        Verb::Init { plan } => return init::run(&plan),
        Verb::Exec { target, command } => return exec(&target.name, &command),
        Verb::List => {
            let running = folder::names()?.into_iter().filter(|name| Connection::open(name).is_ok());
            stdout().write_all(running.map(|name| name + "\n").collect::<String>().as_bytes())?;
        }
        Verb::Status { target, output } => {
            let status = status(&target.name)?;
            match output {
                Format::Json => writeln!(stdout(), "{}", serde_json::to_string_pretty(&status)?)?,
                Format::Text => write!(stdout(), "{}", describe(&status)?)?,
            }
        }
        Verb::Load { target, archives } => load(&target.name, &archives)?,
        Verb::Publish { target, mapping } => {
            let (connection, listener) = (Connection::open(&target.name)?, mapping.listen()?);
            let published: Published =
                connection.ask(&Request::Publish { port: mapping.port }, Some(listener.as_fd()))?;
            writeln!(stdout(), "{}", published.address)?;
        }
        Verb::Stop(target) => {
            let connection = Connection::open(&target.name)?;
            let folder = File::open(folder::layout(&target.name)?.root())?;
            connection.ask::<()>(&Request::Stop, None)?;
            // The host process holds the lock until it has cleaned up.
            folder.lock_shared()?;
        }
        Verb::StopPart { target, part, kill } => {
            Connection::open(&target.name)?.ask::<()>(&Request::StopPart { part, kill }, None)?;
        }
        Verb::StartPart { target, part, program, arg, no_wait } => {
            let request = Request::StartPart { part, program, args: arg, wait: !no_wait };
            Connection::open(&target.name)?.ask::<()>(&request, None)?;
        }
    }
    Ok(0)
}

fn exec(name: &str, words: &[OsString]) -> Result<u8> {
    let mut command = enter::command(name, &folder::layout(name)?, words)?;
    let _foreground = process::Foreground::remember();
    enter::join(Connection::open(name)?.supervisor()?)?.place(&mut command)?;
    // The terminal sends these to the command too, and what they mean is for it to decide.
    process::mask(libc::SIG_BLOCK, &[libc::SIGINT, libc::SIGQUIT]);
    Ok(command.status().map_or_else(|error| enter::not_started(&command, &error), process::exit_code))
}

fn load(name: &str, archives: &[PathBuf]) -> Result<()> {
    // Opened first, because the sandbox hides some of the host's folders.
    let open = |path: &PathBuf| match path == Path::new("-") {
        true => Ok(("standard input".into(), Stdio::inherit())),
        false => File::open(path)
            .map(|file| (path.display().to_string(), file.into()))
            .with_context(|| format!("cannot read the image archive {}", path.display())),
    };
    let archives: Vec<(String, Stdio)> = archives.iter().map(open).collect::<Result<_>>()?;
    let ctr = folder::layout(name)?.file("bin/ctr");
    let inside = enter::join(Connection::open(name)?.supervisor()?)?;
    for (label, input) in archives {
        let mut command = images::import(ctr.as_ref(), input);
        inside.place(&mut command)?;
        images::check_import(&label, &command.output().context("cannot run ctr")?)?;
    }
    Ok(())
}

fn status(name: &str) -> Result<Status> {
    let connection = Connection::open(name)?;
    let supervisor = connection.supervisor()?;
    let mut status: Status = connection.ask(&Request::Status, None)?;
    let children = children(supervisor)?;
    status.pid = supervisor;
    for part in status.parts.values_mut() {
        part.pid = part.pid.and_then(|inner| children.get(&inner).copied());
    }
    Ok(status)
}

/// The children of `parent`: their PIDs as we see them, by their PIDs in their own namespace.
fn children(parent: u32) -> Result<HashMap<u32, u32>> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let last =
            |field| status.lines().find_map(|line| line.strip_prefix(field)?.split('\t').next_back()?.parse().ok());
        (last("PPid:")? == parent).then_some((last("NSpid:")?, pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}

fn describe(status: &Status) -> Result<String> {
    let mut text = format!("Sandbox:     {} ({})\n", status.name, if status.ready { "ready" } else { "starting" });
    writeln!(text, "Kubeconfig:  {}\nLogs:        {}", status.kubeconfig, status.logs.display())?;
    writeln!(text, "Node:        {} at {}", status.node_name, status.node_ip)?;
    for published in &status.published {
        writeln!(text, "Published:   {published}")?;
    }
    writeln!(text, "\nPART         STATE       PROGRAM   PID      RESTARTS  LAST EXIT")?;
    for (name, part) in &status.parts {
        let words = format!("{:<12}{:<10}", format!("{:?}", part.state), format!("{:?}", part.program)).to_lowercase();
        let pid = part.pid.map_or("-".into(), |pid| pid.to_string());
        writeln!(text, "{name:<13}{words}{pid:<9}{:<10}{}", part.restarts, part.last_exit.as_deref().unwrap_or("-"))?;
    }
    Ok(text)
}
