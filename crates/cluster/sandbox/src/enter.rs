//! Running a user's command in a sandbox: its environment, and joining the namespaces from outside.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use rustix::thread::move_into_link_name_space;

use super::{cgroups, fleet, process, progress};
use plimsoll_host::layout::{Layout, exists};
use plimsoll_host::tools;

/// The command that `words` spell, or the user's shell if there are none.
pub fn command(name: &str, layout: &Layout, words: &[OsString]) -> Result<Command> {
    let shell = || {
        env::var_os("SHELL")
            .filter(|shell| !shell.is_empty())
            .unwrap_or_else(|| "/bin/sh".into())
    };
    let mut command = Command::new(words.first().cloned().unwrap_or_else(shell));
    let mut path = vec![PathBuf::from(layout.file("bin"))];
    path.extend(env::var_os("PATH").iter().flat_map(env::split_paths));
    path.push(tools::home());
    path.extend(tools::SYSTEM_FOLDERS.map(PathBuf::from));
    command
        .args(words.iter().skip(1))
        .env("PATH", env::join_paths(path)?);
    command
        .env("KUBECONFIG", layout.kubeconfig("admin"))
        .env("KUBECACHEDIR", layout.config("kubectl-cache"));
    command
        .env("PLIMSOLL_SANDBOX", name)
        .env("CONTAINERD_ADDRESS", containerd_socket(layout));
    command.env(
        "PLIMSOLL_DATA_DIR",
        if has_several_nodes(layout) {
            plimsoll_host::folder::DEFAULT.as_ref()
        } else {
            layout.root()
        },
    );
    Ok(command)
}

pub fn has_several_nodes(layout: &Layout) -> bool {
    exists(&layout.file(fleet::FOLDER))
}

pub fn containerd_socket(layout: &Layout) -> String {
    plimsoll_host::cluster::containerd_socket(has_several_nodes(layout))
}

/// Says why a command didn't start, and returns the status that a shell would.
pub fn not_started(command: &Command, error: &io::Error) -> u8 {
    progress::print(format_args!(
        "plimsoll sandbox: cannot run {}: {error}",
        command.get_program().display()
    ));
    if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }
}

/// Moves this process, which must have one thread, into the namespaces of `supervisor`. Children
/// that [`Inside::place`] has prepared are then wholly inside.
pub fn join(supervisor: u32) -> Result<Inside> {
    let open =
        |kind| File::open(format!("/proc/{supervisor}/ns/{kind}")).context("the sandbox has ended");
    let cgroup_namespace = open("cgroup")?;
    let directory = env::current_dir();
    for namespace in ["net", "uts", "ipc", "pid", "mnt"].map(open) {
        move_into_link_name_space(namespace?.as_fd(), None).context("cannot enter the sandbox")?;
    }
    // The sandbox may hide it, and then the command starts in /.
    let _ = directory.and_then(env::set_current_dir);
    Ok(Inside { cgroup_namespace })
}

pub struct Inside {
    cgroup_namespace: File,
}

impl Inside {
    /// Puts the command's process into the sandbox's cgroups. We stay out, so as not to hold up
    /// their removal.
    pub fn place(&self, command: &mut Command) -> Result<()> {
        let (doors, namespace) = (
            cgroups::doors_from_inside()?,
            self.cgroup_namespace.try_clone()?,
        );
        let enter = move || {
            cgroups::join(&doors)?;
            Ok(move_into_link_name_space(namespace.as_fd(), None)?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(enter) };
        process::tie(command, vec![]);
        Ok(())
    }
}
