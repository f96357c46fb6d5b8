//! Creating a sandbox's namespaces, and entering them from outside.

use std::env;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use plimsoll_host::util::cgroups::hierarchies;
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::mounts::{self, MountSpec};
use super::{cgroups, process};

/// Starts a command as process 1 of new PID and network namespaces. The calling thread is left in
/// the new network namespace.
///
/// That namespace exists before process 1 does, so slirp4netns can never attach to the machine's by
/// mistake.
pub fn spawn_as_init(mut command: Command) -> Result<Child> {
    // SAFETY: the descriptor table isn't among the things unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNET) }
        .context("cannot create namespaces (inside a container, it must be a privileged one)")?;
    command
        .spawn()
        .context("cannot start the sandbox's first process")
}

/// Moves process 1 into the namespaces that a process can create for itself, and sets up its
/// mounts.
pub fn isolate(spec: &MountSpec) -> Result<()> {
    // These must be read while the machine's cgroup mounts and our own cgroup paths still agree.
    let hierarchies = hierarchies()?;
    let namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
    // SAFETY: the descriptor table isn't among the things unshared.
    unsafe { unshare_unsafe(namespaces) }.context("cannot create namespaces")?;
    let directory = std::env::current_dir();
    mounts::set_up(spec, &hierarchies)?;
    // The same path may now lead through other mounts.
    let _ = directory.and_then(std::env::set_current_dir);
    Ok(())
}

/// Proof that this process is in a sandbox's namespaces.
pub struct Entered {
    cgroup_namespace: File,
}

/// Moves this process into the namespaces of the process `pid`. It must have only one thread.
///
/// Children that [`Entered::prepare`] has prepared are then wholly inside.
pub fn enter(pid: u32) -> Result<Entered> {
    let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}")).context("the sandbox has ended");
    let cgroup_namespace = open("cgroup")?;
    let directory = env::current_dir();
    for namespace in ["net", "uts", "ipc", "pid", "mnt"].map(open) {
        move_into_link_name_space(namespace?.as_fd(), None).context("cannot enter the sandbox")?;
    }
    // The sandbox may hide this directory, and then the command starts in /.
    let _ = directory.and_then(env::set_current_dir);
    Ok(Entered { cgroup_namespace })
}

impl Entered {
    /// Makes the command's process join the sandbox's cgroups. We stay out of them ourselves, so
    /// that we don't hold up their removal.
    pub fn prepare(&self, command: &mut Command) -> Result<()> {
        let procs_files = cgroups::procs_files_from_inside()?;
        let namespace = self.cgroup_namespace.try_clone()?;
        let enter = move || {
            cgroups::join(&procs_files)?;
            Ok(move_into_link_name_space(namespace.as_fd(), None)?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(enter) };
        process::tie_to_parent(command, vec![]);
        Ok(())
    }
}
