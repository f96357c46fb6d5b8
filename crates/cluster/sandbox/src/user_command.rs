//! The command that a user runs in a sandbox, and its environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::Result;
use plimsoll_host::config::{DEFAULT_DATA_DIR, FolderLayout, containerd_socket, tools};
use plimsoll_host::util::print_message;

use crate::folder;

/// The command that `words` spell, or the user's shell if there are none.
pub fn new(name: &str, layout: &FolderLayout, words: &[OsString]) -> Result<Command> {
    let shell = || {
        env::var_os("SHELL")
            .filter(|shell| !shell.is_empty())
            .unwrap_or_else(|| "/bin/sh".into())
    };
    let mut path = vec![PathBuf::from(layout.file("bin"))];
    path.extend(env::var_os("PATH").iter().flat_map(env::split_paths));
    path.push(tools::home());
    path.extend(tools::SYSTEM_FOLDERS.map(PathBuf::from));
    let data_dir = if folder::has_several_nodes(layout) {
        Path::new(DEFAULT_DATA_DIR)
    } else {
        layout.root()
    };

    let mut command = Command::new(words.first().cloned().unwrap_or_else(shell));
    command
        .args(words.iter().skip(1))
        .env("PATH", env::join_paths(path)?)
        .env("KUBECONFIG", layout.kubeconfig("admin"))
        .env("KUBECACHEDIR", layout.config_file("kubectl-cache"))
        .env("PLIMSOLL_SANDBOX", name)
        .env("PLIMSOLL_DATA_DIR", data_dir)
        .env("CONTAINERD_ADDRESS", runtime_socket(layout));
    Ok(command)
}

/// containerd's socket inside the sandbox. Each of several nodes is a lasting one.
pub fn runtime_socket(layout: &FolderLayout) -> String {
    containerd_socket(folder::has_several_nodes(layout))
}

/// Says why a command didn't start, and returns the status that a shell would.
pub fn report_spawn_error(command: &Command, error: &io::Error) -> u8 {
    print_message(format_args!(
        "plimsoll sandbox: cannot run {}: {error}",
        command.get_program().display()
    ));
    if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }
}
