//! Kills the processes in a pod's cgroup, and removes it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_base::task::blocking;
use rustix::process::{Pid, Signal, kill_process};

use super::hierarchy::write;
use crate::{Error, files};

/// Removes a cgroup's folder in each hierarchy. Killed processes take a moment to go, so it tries
/// for about 4 seconds.
pub(super) async fn remove(folders: Vec<PathBuf>) -> Result<(), Error> {
    let mut backoff = Backoff::without_jitter(Duration::from_millis(2), Duration::from_secs(3));
    let mut retries_left = 11;
    loop {
        let folders = folders.clone();
        match blocking(move || remove_or_kill(&folders)).await {
            Err(error) if error.has_kind(ErrorKind::ResourceBusy) && retries_left > 0 => {}
            outcome => return outcome,
        }
        retries_left -= 1;
        backoff.wait().await;
    }
}

/// Tries every folder, kills what is in those that can't be removed, and returns the first error.
fn remove_or_kill(folders: &[PathBuf]) -> Result<(), Error> {
    let mut result = Ok(());
    for folder in folders {
        let removed = remove_tree(folder);
        if removed.is_err() {
            kill(folder);
        }
        result = result.and(removed);
    }
    result
}

fn remove_tree(folder: &Path) -> Result<(), Error> {
    files::folders(folder).try_for_each(|child| remove_tree(&folder.join(child)))?;
    match fs::remove_dir(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(Error::file("remove", folder)(error))
        }
        _ => Ok(()),
    }
}

/// Kills every process in a cgroup and below it. A failure shows later, when it can't be removed.
pub(super) fn kill(folder: &Path) {
    if write(&folder.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    // A process in another PID namespace is listed as 0, which kill(2) would take for our own
    // process group.
    let listed = files::read(folder.join("cgroup.procs")).unwrap_or_default();
    for pid in listed
        .lines()
        .flat_map(str::parse)
        .filter(|&pid: &i32| pid > 0)
        .filter_map(Pid::from_raw)
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    // On v1 a frozen process doesn't die until it is thawed.
    let _ = write(&folder.join("freezer.state"), "THAWED");
    for child in files::folders(folder) {
        kill(&folder.join(child));
    }
}
