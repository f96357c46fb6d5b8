//! Process 1 of a sandbox. It sets up the namespaces, and then only reaps orphans until the
//! supervisor ends.

use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use plimsoll_host::config::{HostConfig, LOCAL_DNS};
use rustix::process::{WaitOptions, getpid, wait};

use crate::isolation::mounts::MountSpec;
use crate::isolation::process::{self, FAILED};
use crate::isolation::{namespaces, network};
use crate::spec::{self, SandboxSpec, SupervisorMessage};
use crate::supervisor;

pub fn run(spec_path: &Path) -> Result<u8> {
    ensure!(
        getpid().is_init(),
        "init is only for a new sandbox's process 1"
    );
    let spec = SandboxSpec::load(spec_path)?;
    // SAFETY: the launcher passed this descriptor to us, and nothing else here knows of it.
    let channel = UnixStream::from(unsafe { process::adopt(spec.inherited.channel) }?);
    Ok(run_sandbox(&spec, &channel).unwrap_or_else(|error| {
        spec::send(&channel, &SupervisorMessage::Failed(format!("{error:#}")));
        FAILED
    }))
}

/// Returns in both processes: in the supervisor, and in init once the supervisor has ended.
fn run_sandbox(spec: &SandboxSpec, channel: &UnixStream) -> Result<u8> {
    let HostConfig { layout, node, .. } = &spec.config;
    let resolver = if spec.has_several_nodes() {
        LOCAL_DNS
    } else {
        node.ipv4.node
    };
    namespaces::isolate(&MountSpec {
        folder: layout,
        node,
        logs_source: spec.logs.clone(),
        logs_target: layout.file("logs").into(),
        resolver: Some(resolver.to_string()),
    })?;
    network::set_up(&spec.config, spec.has_several_nodes())?;

    // The supervisor waits for its own children by PID, so a separate process has to reap all the
    // others.
    // SAFETY: no thread has been started.
    let Some(supervisor) = unsafe { process::fork() }? else {
        return supervisor::run(spec, channel);
    };
    loop {
        if let Some((pid, status)) = wait(WaitOptions::empty())?
            && pid == supervisor
        {
            let status = ExitStatus::from_raw(status.as_raw());
            ensure!(status.signal().is_none(), "the supervisor ended ({status})");
            spec::send(channel, &SupervisorMessage::Ending);
            return Ok(process::exit_code(status));
        }
    }
}
