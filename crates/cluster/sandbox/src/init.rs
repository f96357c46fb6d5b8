//! Process 1 of a sandbox: it sets the namespaces up, then only reaps orphans until the supervisor
//! ends.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use rustix::process::{WaitOptions, getpid, wait};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::mounts::View;
use super::plan::{Plan, Report};
use super::{FAILED, cgroups, inside, mounts, network, process};

pub fn run(plan: &Path) -> Result<u8> {
    ensure!(
        getpid().is_init(),
        "init is only for a new sandbox's process 1"
    );
    let plan: Plan = serde_json::from_slice(&fs::read(plan)?)?;
    // SAFETY: the host process passed this descriptor to us, and nothing else here knows of it.
    let channel = UnixStream::from(unsafe { process::adopt(plan.channel) }?);
    let reports = channel.try_clone()?;
    Ok(run_plan(plan, channel).unwrap_or_else(|error| {
        report(&reports, &Report::Failed(format!("{error:#}")));
        FAILED
    }))
}

/// If the host process is gone, we are about to be killed, so a failure needs no handling.
pub fn report(mut channel: &UnixStream, report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = channel.write_all((line + "\n").as_bytes());
    }
}

/// Makes the namespaces that a process can make for itself, and its view of the files.
pub fn isolate(view: &View) -> Result<()> {
    // Read while the host's cgroup mounts and our own cgroups' paths still agree.
    let hierarchies = cgroups::hierarchies()?;
    let namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
    // SAFETY: the descriptor table isn't among the things unshared.
    unsafe { unshare_unsafe(namespaces) }.context("cannot create namespaces")?;
    let directory = std::env::current_dir();
    mounts::set_up(view, &hierarchies)?;
    // The same path may now lead through other mounts.
    let _ = directory.and_then(std::env::set_current_dir);
    Ok(())
}

fn run_plan(plan: Plan, channel: UnixStream) -> Result<u8> {
    let (folder, node) = (&plan.cluster.layout, &plan.cluster.node);
    let resolver = if plan.nodes > 1 {
        plimsoll_host::cluster::LOCAL_DNS
    } else {
        node.ipv4.node
    };
    isolate(&View {
        folder,
        node,
        logs: [plan.logs.clone(), folder.file("logs").into()],
        resolver: Some(resolver.to_string()),
    })?;
    network::set_up(&plan)?;

    // The supervisor waits for its own children by PID, so reaping all others takes a process
    // apart.
    // SAFETY: no thread has been started.
    let Some(supervisor) = unsafe { process::fork() }? else {
        return inside::run(&plan, &channel);
    };
    loop {
        if let Some((_, status)) = wait(WaitOptions::empty())?.filter(|&(pid, _)| pid == supervisor)
        {
            let status = ExitStatus::from_raw(status.as_raw());
            ensure!(status.signal().is_none(), "the supervisor ended ({status})");
            let code = process::exit_code(status);
            report(&channel, &Report::Ending);
            return Ok(code);
        }
    }
}
